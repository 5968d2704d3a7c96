"""Paths as torchsan keeps them (absolute) and as it shows them (from the directory in which it started)."""

import os


def _working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:  # it was deleted
        return os.sep


# Fixed once, because a watched program may change directory.
START = _working_directory()


def is_pseudo(path: str) -> bool:
    """Whether this is a name such as `<stdin>`, which Python gives to code that came from no file."""
    return path.startswith("<") and ">" in path


def absolute(path: str) -> str:
    return path if is_pseudo(path) else os.path.normpath(os.path.join(START, path))


def is_inside(path: str, *folders: str) -> bool:
    """Whether the path is one of the folders, or lies below one."""
    return any(path == folder or path.startswith(os.path.join(folder, "")) for folder in folders)


def shown(path: str) -> str:
    """The path from the start directory if it lies under it, else as it is."""
    prefix = os.path.join(START, "")
    return path.removeprefix(prefix) if prefix != os.sep else path
