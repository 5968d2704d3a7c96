"""Makes a process load the edited sources and keep its writes to itself. The workers that it starts do the same."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import multiprocessing.spawn
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from torchsan.fix.trial.record import Job
from torchsan.fix.trial.scratch import Scratch
from torchsan.source.lines import remember
from torchsan.source.ownership import is_user_code
from torchsan.source.paths import absolute


class _Native(NamedTuple):
    """A function that opens a path in C, C++ or Rust, where no replacement of `open` is seen."""

    name: str
    position: int
    keyword: str
    access: str = "write"


_NATIVE = {
    "torch": [_Native("save", 1, "f"), _Native("load", 0, "f", "read"), _Native("from_file", 0, "filename", "update")],
    "torch.serialization": [_Native("save", 1, "f")],
    "torch.jit": [_Native("RecursiveScriptModule.save", 1, "f"), _Native("load", 0, "f", "read")],
    "torch.export": [_Native("save", 1, "f"), _Native("load", 0, "f", "read")],
    "torch.package": [_Native("PackageExporter.__init__", 1, "f")],
    "torch.profiler": [_Native("profile.export_chrome_trace", 1, "path")],
    "safetensors": [_Native("serialize_file", 1, "filename"), _Native("safe_open", 0, "filename", "read")],
    "sqlite3.dbapi2": [_Native("connect", 0, "database", "update")],
    "sqlite3": [_Native("connect", 0, "database", "update")],
    "h5py": [_Native("File.__init__", 1, "name", "mode")],
    "cv2": [_Native("imwrite", 0, "filename"), _Native("imread", 0, "filename", "read")],
    "pyarrow.parquet": [_Native("write_table", 1, "where")],
    # What shutil.copy2 calls on Windows, from Python 3.12.
    "_winapi": [_Native("CopyFile2", 0, "existing_file_name", "read"), _Native("CopyFile2", 1, "new_file_name")],
}


def shared_caches() -> list[str]:
    """Downloads and compiled kernels are worth keeping, and compilers must find the files that are written for them."""
    home = os.path.expanduser("~")
    named = (os.environ.get(name) for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"))
    tools = ("huggingface", "torch", "torch_extensions")
    return [
        os.path.join(home, ".triton"),
        *(os.path.join(home, ".cache", name) for name in tools),
        *filter(None, named),
    ]


def contain(job: Job) -> dict[str, bytes]:
    """Gives the hashes of the user's files, which fill in as they are loaded."""
    sys.dont_write_bytecode = True
    os.environ["TMPDIR"] = tempfile.tempdir = job.temporary
    scratch = Scratch(job.folder, [job.temporary, *shared_caches()])
    for path, data in job.sources.items():  # for those that read source themselves, as runpy and pytest do
        if not os.path.exists(stand_in := scratch.for_writing(path)):
            Path(stand_in).write_bytes(data)
    scratch.install()
    loaded = _serve_sources(job, scratch)
    for name in _NATIVE.keys() & sys.modules.keys():
        _redirect(sys.modules[name], scratch)
    prepare = multiprocessing.spawn.get_preparation_data
    # A spawned process unpickles this data before it imports the script.
    multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | {"torchsan": _Heirloom(job)}
    return loaded


@dataclass(frozen=True)
class _Heirloom:
    job: Job

    def __reduce__(self) -> tuple[Callable[[Job], object], tuple[Job]]:
        return contain, (self.job,)


def _serve_sources(job: Job, scratch: Scratch) -> dict[str, bytes]:
    loaded: dict[str, bytes] = {}
    loader: Any = SourceFileLoader
    get_data, get_code, exec_module = loader.get_data, loader.get_code, loader.exec_module

    def data_of(self: SourceFileLoader, path: str) -> bytes:
        real = os.path.realpath(path)
        data: bytes = job.sources[real] if real in job.sources else get_data(self, scratch.for_reading(path))
        if real in job.sources:
            for name in {path, absolute(path)}:
                remember(name, importlib.util.decode_source(data))
        if is_user_code(path):
            loaded[real] = hashlib.sha256(data).digest()
        return data

    def code_of(self: SourceFileLoader, name: str) -> Any:
        if not is_user_code(self.path):
            return get_code(self, name)
        return self.source_to_code(self.get_data(self.path), self.path)  # cached bytecode is of the unedited file

    def execute(self: SourceFileLoader, module: ModuleType) -> None:
        exec_module(self, module)
        if module.__name__ in _NATIVE:
            _redirect(module, scratch)

    loader.get_data = lambda self, path: get_data(self, path) if path.endswith(".pyc") else data_of(self, path)
    loader.get_code, loader.exec_module = code_of, execute
    return loaded


def _redirect(module: ModuleType, scratch: Scratch) -> None:
    for native in _NATIVE[module.__name__]:
        holder, _, name = native.name.rpartition(".")
        owner = getattr(module, holder, None) if holder else module
        if hasattr(owner, name):
            setattr(owner, name, _redirected(getattr(owner, name), native, scratch))


def _redirected(original: Callable[..., Any], native: _Native, scratch: Scratch) -> Callable[..., Any]:
    def place(path: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        access = native.access
        if access == "mode":
            mode = args[native.position + 1] if len(args) > native.position + 1 else kwargs.get("mode", "r")
            access = {"r": "read", "w": "write"}.get(mode, "update")
        if isinstance(path, str) and path.startswith("file:"):  # SQLite's URI
            name, mark, options = path.removeprefix("file:").partition("?")
            return path if "mode=memory" in options else f"file:{place(name, args, kwargs)}{mark}{options}"
        if isinstance(path, str) and path == ":memory:":
            return path
        return scratch.for_reading(path) if access == "read" else scratch.for_writing(path, keep=access == "update")

    @functools.wraps(original, updated=())
    def redirected(*args: Any, **kwargs: Any) -> Any:
        at = native.position
        if at < len(args):
            args = (*args[:at], place(args[at], args, kwargs), *args[at + 1 :])
        elif native.keyword in kwargs:
            kwargs[native.keyword] = place(kwargs[native.keyword], args, kwargs)
        return original(*args, **kwargs)

    return redirected
