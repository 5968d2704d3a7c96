"""Tells whether an error may come from a write that containment has denied, and to which path."""

import contextlib
import os
import re
import traceback
from pathlib import PurePath

# Native libraries raise errors of their own, so only the words are left to go by.
_DENIAL = re.compile(
    r"permission denied|operation not permitted|access is denied|read-?only (file system|database)|resource busy"
    r"|too large for defined data type|cross-device link"
    r"|cannot be opened|unable to open database|rmtree on a symbolic link",
    re.IGNORECASE,
)
_WORD = re.compile(r"'([^'\n]+)'|\"([^\"\n]+)\"|([^\s'\",:()]*[./][^\s'\",:()]*[^\s'\",:().])")
_FRAMES_SEARCHED = 3


def denied_paths(error: BaseException) -> list[str] | None:
    """None if it is another sort of error. The paths are guesses, and absolute; there may be none."""
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        with contextlib.suppress(Exception):
            if _DENIAL.search(str(cause)):
                return _paths_of(cause)
        cause = cause.__cause__ or cause.__context__
    return None


def denied_paths_in(line: str) -> list[str] | None:
    """The same for a line that a program has printed."""
    return _paths_named_in(line) if _DENIAL.search(line) else None


def _paths_named_in(line: str) -> list[str]:
    return _paths_among(["".join(groups) for groups in _WORD.findall(line)], must_exist=True)


def _paths_of(error: BaseException) -> list[str]:
    """Those that the error names. Failing that, those in the variables of the functions that raised it."""
    if isinstance(error, OSError) and (named := _paths_among([error.filename, error.filename2])):
        return named
    last_line = str(error).strip().rpartition("\n")[2]  # a worker's error holds its whole traceback
    if named := _paths_named_in(last_line):
        return named
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in frames[: -_FRAMES_SEARCHED - 1 : -1]:
        names = {} if frame.f_locals is frame.f_globals else frame.f_locals
        if named := _paths_among(list(names.values()) or list(frame.f_code.co_consts), must_exist=True):
            return named
    return []


def _paths_among(values: list[object], *, must_exist: bool = False) -> list[str]:
    """With `must_exist`, a new file counts too if it is named with a folder that exists."""
    names = [os.fsdecode(each) for each in values if isinstance(each, str | PurePath) and each]
    names = [each for each in names if "\0" not in each]
    if must_exist:
        names = [each for each in names if os.path.lexists(each) or os.path.isdir(os.path.dirname(each))]
    return list(dict.fromkeys(map(os.path.abspath, names)))
