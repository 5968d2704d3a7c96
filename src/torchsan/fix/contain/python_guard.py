"""Where the system can deny nothing, an audit hook denies Python's own writes outside some folders.

It is a second line only: native code and other programs raise no audit event.
"""

import errno
import os
import sys
from collections.abc import Iterable
from typing import Any

from torchsan.source.paths import is_inside

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each event, the positions of its paths.
_CHANGING_FILES = {"open": (0,), "os.truncate": (0,), "os.chmod": (0,), "os.chown": (0,), "os.utime": (0,)}
_CHANGING_ENTRIES = {"os.rename": (0, 1), "os.link": (0, 1), "os.symlink": (1,), "_winapi.CopyFile2": (1,)}
_CHANGING_ENTRIES |= dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "shutil.rmtree"), (0,))
_POSITIONS = _CHANGING_FILES | _CHANGING_ENTRIES
_DEVICES = ("/dev", "/proc")


def deny_python_writes(writable: Iterable[str]) -> None:
    """For the rest of this process."""
    folders = [os.path.normcase(each) for each in (*writable, *_DEVICES)]

    def audit(event: str, facts: tuple[Any, ...]) -> None:
        if event not in _POSITIONS or (event == "open" and not facts[2] & _WRITING):
            return
        for path in (os.fsdecode(facts[at]) for at in _POSITIONS[event] if not isinstance(facts[at], int)):
            folder, name = os.path.split(path)
            # To remove or rename a link does not touch what it leads to, but `link/` names that folder.
            follows_link = event in _CHANGING_FILES or name in ("", os.curdir, os.pardir)
            real = os.path.realpath(path) if follows_link else os.path.join(os.path.realpath(folder), name)
            is_device = real.startswith("\\\\.\\") or path == os.devnull
            changes_nothing = event == "os.mkdir" and os.path.lexists(real)
            if not (is_device or changes_nothing or is_inside(os.path.normcase(real), *folders)):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    sys.addaudithook(audit)
