"""Runs a script or a module in this process, as python would.

    error = execute(Target("train.py", ("--epochs", "3")))
    status = conclude(error)  # prints the traceback
    wind_down()  # joins threads, runs atexit

It knows nothing of watching: `torchsan.run` adds that.
"""

import atexit
import builtins
import contextlib
import importlib.util
import os
import pkgutil
import runpy
import shutil
import signal
import sys
import threading
from dataclasses import dataclass
from importlib.machinery import BuiltinImporter, SourceFileLoader
from types import ModuleType
from typing import Any

from torchsan.source.lines import remember
from torchsan.source.ownership import claim
from torchsan.source.paths import absolute
from torchsan.trace.tracebacks import hide_scaffolding

# What a shell sees of a Python that Ctrl-C has ended. On Windows it is STATUS_CONTROL_C_EXIT, as a signed number.
INTERRUPTED = 0xC000013A - 2**32 if sys.platform == "win32" else 128 + signal.SIGINT
USAGE_ERROR = 2

_own_main = sys.modules.get("__main__")  # kept alive, since its code is still running when it is replaced


class TargetError(Exception):
    """There is no such program. The message is one line."""


@dataclass(frozen=True, slots=True)
class Target:
    """A program and its arguments: a path (`-` is standard input), or with `is_module` a module's name."""

    name: str
    args: tuple[str, ...] = ()
    is_module: bool = False

    def check(self) -> None:
        """Raise TargetError if the script is plainly not there. A module is looked for only when it is run."""
        if self.is_module or self.name == "-":
            return
        if not os.path.exists(self.name):
            advice = "; to run a command, put `--` before it" if shutil.which(self.name) else ""
            raise TargetError(f"cannot open {self.name!r}: no such file{advice}")
        if not os.access(self.name, os.R_OK):
            raise TargetError(f"cannot open {self.name!r}: permission denied")


def execute(target: Target) -> BaseException | None:
    """Run the program as `__main__`, and give the exception that ended it, if any. Once per process.

    Raises only TargetError.
    """
    target.check()
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={}, __loader__=BuiltinImporter)
    sys.modules["__main__"] = main
    if "__mp_main__" in sys.modules:  # multiprocessing's alias, under which workers send back the script's classes
        sys.modules["__mp_main__"] = main
    sys.argv[:] = ["-m" if target.is_module else target.name, *target.args]
    try:
        if target.is_module:
            _set_first_path(os.getcwd())
            claim_package(target.name)
            _run_module(target.name, alter_argv=True)
        elif target.name == "-":
            _set_first_path("")
            _run_code(main, "<stdin>", sys.stdin.buffer.read())
        else:
            _run_path(main, os.path.join(os.getcwd(), target.name))
    except TargetError:
        raise
    except BaseException as error:
        return error
    return None


def conclude(error: BaseException | None) -> int:
    """Say what python says when a program ends in this way, and give its exit status."""
    if error is None:
        return 0
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return exit_status(error.code or 0)
        with contextlib.suppress(Exception):
            print(error.code, file=sys.stderr or sys.__stderr__)
        return 1
    with contextlib.suppress(Exception):  # a longer traceback is better than none
        hide_scaffolding(error)
    details = type(error), error, error.__traceback__
    sys.last_type, sys.last_value, sys.last_traceback = details
    try:
        sys.excepthook(*details)
    except SystemExit as leaving:
        return conclude(leaving)
    except BaseException as failure:
        hide_scaffolding(failure)
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(failure), failure, failure.__traceback__)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(*details)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def exit_status(code: int) -> int:
    """The part of an exit code that the system keeps, in a form that both `sys.exit` and `os._exit` take."""
    if sys.platform == "win32":
        return (code + 2**31) % 2**32 - 2**31
    return code & 0xFF


def wind_down(*, join_threads: bool = True) -> None:
    """Do now what python does after the last line, so that the caller can still act, and choose the status, later."""
    if join_threads:
        with contextlib.suppress(KeyboardInterrupt):  # as in python, Ctrl-C gives up waiting
            threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def _run_path(main: ModuleType, path: str) -> None:
    claim(path)
    if os.path.isdir(path) or (os.path.isfile(path) and pkgutil.get_importer(path)):  # a folder or a zip file
        _set_first_path(path, always=True)
        _run_module("__main__", alter_argv=False)
        return
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    loader = main.__loader__ = SourceFileLoader("__main__", path)
    _run_code(main, path, loader.get_data(path))


def _run_code(main: ModuleType, path: str, source: bytes) -> None:
    vars(main).update(__file__=path, __cached__=None)
    code = compile(source, path, "exec", dont_inherit=True)
    # People edit a script while it runs; a report must quote the lines that ran.
    with contextlib.suppress(UnicodeError, SyntaxError):
        for name in {path, absolute(path)}:
            remember(name, importlib.util.decode_source(source))
    exec(code, vars(main))


def _run_module(name: str, *, alter_argv: bool) -> None:
    private: Any = runpy  # what `python -m` itself calls; run_module would take `__main__` away before atexit
    try:
        private._run_module_as_main(name, alter_argv)
    except SystemExit as leaving:
        if isinstance(leaving.__context__, private._Error):
            raise TargetError(str(leaving.__context__)) from None
        raise


def _set_first_path(path: str, *, always: bool = False) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = path  # in place of the entry that python made for torchsan
    elif always:
        sys.path.insert(0, path)


def claim_package(module: str) -> None:
    """Count the package of this module as the user's own code, even if it is installed."""
    top = module.partition(".")[0]
    if not top or top in {"torch", "torchsan", "__main__", *sys.stdlib_module_names}:
        return
    if spec := importlib.util.find_spec(top):
        for place in spec.submodule_search_locations or filter(None, [spec.origin]):
            claim(place)
