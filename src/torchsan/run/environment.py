"""Passes a run's variables on to every process that this one starts, and hides them from the program.

`os.environ` shows what it would under plain python. The real environment, which children inherit, has the run's folder
in TORCHSAN_RUN, and `site/` at the front of PYTHONPATH. They are added to an environment that is made for a child.
Like `registry.py`, this imports nothing slow.
"""

from __future__ import annotations

import _thread
import os
import sys

from torchsan.run import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

RUN, DEPTH, PATH = "TORCHSAN_RUN", "TORCHSAN_DEPTH", "PYTHONPATH"

# Each function that starts a program, with the position of its environment. All others in the standard library, and
# joblib's, come down to these.
_LAUNCHERS = (
    ("_posixsubprocess", "fork_exec", 5),
    ("_winapi", "CreateProcess", 6),
    ("os", "execv", None),
    ("os", "execve", 2),
    ("os", "posix_spawn", 2),
    ("os", "posix_spawnp", 2),
    ("os", "system", None),
    *([("os", "spawnv", None), ("os", "spawnve", 3)] if os.name == "nt" else []),
)

folder: str | None = None
"""That of the run to which this process belongs."""
site = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")
"""The folder with sitecustomize.py. Below a run it is the main process's, which may be another installation's."""
depth = 0
is_fork = False
on_launch: list[Callable[[str], object]] = []
"""Each is called before another program is started, with its command line. Outside a run too, after `patch`."""
on_exec: Callable[[str, Sequence[Any], Mapping[Any, Any]], object] | None = None
"""Called with the file, the arguments and the environment, before another program replaces this one."""

_putenv, _unsetenv = os.putenv, os.unsetenv
_is_patched = False
_launching_threads: set[int] = set()


def join(run: str | None, own_depth: int = 0) -> None:
    """Pass on the variables of the run that has this folder. With None, pass on none."""
    global folder, depth, is_fork, on_launch, on_exec
    patch()
    own_path = _without_site(os.environ.get(PATH))
    folder, depth, is_fork, on_launch, on_exec = run, own_depth, False, [], None
    for name in (RUN, DEPTH):
        os.environ.pop(name, None)
    if own_path is None:
        os.environ.pop(PATH, None)
    else:
        os.environ[PATH] = own_path
    _export(own_path)


def number_in(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def is_about_to_exec() -> bool:
    """Whether this fork is only there to run the `preexec_fn` of a `subprocess`."""
    return _thread.get_ident() in _launching_threads


def _variables(own_path: str | None) -> dict[str, str | None]:
    if folder is None:
        return {RUN: None, DEPTH: None, PATH: own_path}
    own_path = _without_site(own_path)
    # The separator at the end tells sitecustomize.py that there was no PYTHONPATH.
    return {RUN: folder, DEPTH: str(depth), PATH: site + (os.pathsep + own_path if own_path else os.sep)}


def _without_site(path: str | None) -> str | None:
    """What PYTHONPATH would be without the run."""
    if path is None or path == site + os.sep:
        return None
    entries = [entry for entry in path.split(os.pathsep) if entry != site]
    return os.pathsep.join("" if entry == site + os.sep else entry for entry in entries)


def _export(own_path: str | None) -> None:
    for name, value in _variables(own_path).items():
        if value is None:
            _unsetenv(name)
        else:
            _putenv(name, value)


def _extended(given: Any) -> Any:
    """An environment with our variables: a mapping, or a list of NAME=VALUE as `fork_exec` takes it."""
    is_list = isinstance(given, list | tuple)
    pairs = [os.fsdecode(entry).partition("=")[::2] for entry in given] if is_list else given.items()
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
    variables.update((name, value or "") for name, value in _variables(variables.get(PATH)).items())
    return [os.fsencode(f"{name}={value}") for name, value in variables.items()] if is_list else variables


def patch() -> None:
    """Wrap the functions that start programs, once and for good."""
    global _is_patched
    if _is_patched:
        return
    _is_patched = True
    os.putenv, os.unsetenv = _keeping_path(_putenv), _keeping_path(_unsetenv)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    for module_name, name, position in _LAUNCHERS:
        try:
            module = __import__(module_name)
            original = getattr(module, name)
        except (ImportError, AttributeError):  # it is another platform's
            continue
        wrapper = _launching(original, position)
        setattr(module, name, wrapper)
        if original in os.supports_fd:
            os.supports_fd.add(wrapper)
        if getattr(sys.modules.get("subprocess"), "_fork_exec", None) is original:
            vars(sys.modules["subprocess"])["_fork_exec"] = wrapper


def _after_fork() -> None:
    global depth, is_fork
    depth, is_fork = depth + 1, True
    if folder:
        _putenv(DEPTH, str(depth))


def _keeping_path(original: Callable[..., None]) -> Callable[..., None]:
    def change(name: Any, *value: Any) -> None:
        original(name, *value)
        if folder and os.fsdecode(name) == PATH:
            _export(os.fsdecode(value[0]) if value else None)

    return _named_as(change, original)


def _launching(original: Callable[..., Any], position: int | None) -> Callable[..., Any]:
    def launch(*args: Any, **options: Any) -> Any:
        if run := folder:
            if original.__name__ == "execve" and len(args) == position and "env" in options:  # no other takes a keyword
                args = (*args, options.pop("env"))
            try:
                args = _prepare(run, original.__name__, args, position)
            except Exception:
                registry.post_fault(run)
        if not original.__name__.startswith("exec"):
            _announce(args)
        _launching_threads.add(_thread.get_ident())
        try:
            return original(*args, **options)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            raise
        finally:
            _launching_threads.discard(_thread.get_ident())

    return _named_as(launch, original)


def _prepare(run: str, name: str, args: tuple[Any, ...], position: int | None) -> tuple[Any, ...]:
    given = args[position] if position is not None and position < len(args) else None
    try:
        if position is not None and given is not None:
            args = (*args[:position], _extended(given), *args[position + 1 :])
        # `execvp` tries each folder of PATH in turn.
        replaces_us = name.startswith("exec") and os.path.isfile(args[0]) and os.access(args[0], os.X_OK) and args[1]
    except (AttributeError, IndexError, TypeError, ValueError):  # the function will say what is wrong
        return args
    if replaces_us:
        if on_exec:
            on_exec(os.fsdecode(args[0]), args[1], os.environ if given is None else given)
        registry.forget(run, os.getpid())
    return args


def _announce(args: tuple[Any, ...]) -> None:
    """Every launcher has the program's file and its words in its first two arguments."""
    try:
        parts = [word for each in args[:2] for word in (each if isinstance(each, list | tuple) else [each])]
        for callback in on_launch:
            callback(" ".join(os.fsdecode(part) for part in parts if isinstance(part, str | bytes | os.PathLike)))
    except Exception:
        if folder:
            registry.post_fault(folder)


def _named_as(wrapper: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """As `functools.wraps`. The module is the one in which pickle will find the wrapper."""
    wrapper.__name__ = wrapper.__qualname__ = original.__name__
    wrapper.__module__ = "os" if original.__module__ == os.name else original.__module__
    wrapper.__doc__, vars(wrapper)["__wrapped__"] = original.__doc__, original
    return wrapper
