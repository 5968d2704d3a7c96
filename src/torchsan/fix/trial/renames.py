"""Lets a contained program rename and link as it could on the real disk.

Containment puts borders where the disk has none. Linux then says EXDEV, "invalid cross-device link": for a folder that
an overlay shows, between two overlays, and between any two folders under the first version of Landlock. As `mv` does,
these functions then copy. That is only for the program's sake: the system keeps the real files safe either way.
"""

import errno
import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

_rename = os.rename


def rename_across_mounts() -> None:
    """For the rest of this process."""
    for name, fallback in (("rename", _move), ("replace", _move), ("link", _copy)):
        original = getattr(os, name)
        setattr(os, name, replacement := _with_fallback(original, fallback))
        for functions in (os.supports_dir_fd, os.supports_follow_symlinks):
            if original in functions:
                functions.add(replacement)


def _with_fallback(original: Callable[..., Any], fallback: Callable[[str, str], None]) -> Any:
    @functools.wraps(original)
    def replacement(src: Any, dst: Any, **options: Any) -> None:
        try:
            original(src, dst, **options)
        except OSError as error:
            is_by_path = options.get("src_dir_fd") is None and options.get("dst_dir_fd") is None
            if error.errno != errno.EXDEV or not is_by_path:
                raise
            fallback(os.path.abspath(os.fsdecode(src)), os.path.abspath(os.fsdecode(dst)))

    return functools.partial(replacement)  # which, like a built-in, does not become a method when put in a class


def _move(source: str, target: str) -> None:
    """The copy is made beside the target, so that the last step is a rename, with its rules and its errors."""
    is_folder = os.path.isdir(source) and not os.path.islink(source)
    copy = tempfile.mktemp(prefix=".torchsan-", dir=os.path.dirname(target))
    remove = shutil.rmtree if is_folder else os.unlink
    if is_folder:
        shutil.copytree(source, copy, symlinks=True)
    else:
        shutil.copy2(source, copy, follow_symlinks=False)
    try:
        _rename(copy, target)
    except OSError:
        remove(copy)
        raise
    remove(source)


def _copy(source: str, target: str) -> None:
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
    shutil.copy2(source, target)
