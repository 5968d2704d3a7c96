"""Gives a function that was sent through cloudpickle, as joblib sends a script's functions, its file name back.

From 3.1.3 on, cloudpickle names every file `<dynamic-code>`, and such code would not be known for the user's. The
pickles stay as they are, since programs hash and store them: the sender leaves the name in the run's folder.
"""

import contextlib
import functools
import hashlib
import os
import sys
from pathlib import Path
from types import CodeType
from typing import Any

from torchsan.run import environment, registry

_NAMELESS = "<dynamic-code>"


def patch_cloudpickle() -> None:
    module: Any = sys.modules.get("cloudpickle.cloudpickle")
    reducers = getattr(getattr(module, "Pickler", None), "_dispatch_table", {})
    if CodeType not in reducers or not hasattr(module, "_make_function"):
        return
    reduce_code, make_function = reducers[CodeType], module._make_function

    def reduce_and_leave_name(code: CodeType) -> Any:
        if environment.folder and code.co_filename != _NAMELESS:
            _leave_name(_name_file(environment.folder, code), code.co_filename)
        return reduce_code(code)

    @functools.wraps(make_function)
    def make_named_function(code: CodeType, *more: Any) -> Any:
        if environment.folder and code.co_filename == _NAMELESS:
            with contextlib.suppress(OSError):  # it was pickled outside this run
                code = _renamed(code, os.fsdecode(_name_file(environment.folder, code).read_bytes()))
        return make_function(code, *more)

    reducers[CodeType], module._make_function = reduce_and_leave_name, make_named_function


def _name_file(folder: str, code: CodeType) -> Path:
    key = ascii((code.co_qualname, code.co_firstlineno, code.co_linetable, code.co_code, code.co_names))
    return Path(folder, f"{hashlib.sha256(key.encode()).hexdigest()}.filename")


@functools.lru_cache(maxsize=4096)
def _leave_name(path: Path, filename: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        registry.write_whole(path, os.fsencode(filename))


def _renamed(code: CodeType, filename: str) -> CodeType:
    constants = tuple(_renamed(each, filename) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=filename, co_consts=constants)
