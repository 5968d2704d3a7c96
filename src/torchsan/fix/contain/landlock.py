"""Denies a process, and all that it starts, every write outside some folders, by Linux's Landlock."""

import contextlib
import ctypes
import errno
import os
import platform
import struct
from collections.abc import Iterable

from torchsan.fix.contain.linux import O_PATH, call, prctl

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # on all architectures
_ASK_FOR_VERSION = _PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_REFER, _TRUNCATE = 1 << 13, 1 << 14  # since versions 2 and 3
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_FILTER = 22, 38, 2

# The numbers of truncate and openat2, and for each call that opens a file, which argument holds its flags.
_SYSTEM_CALLS = {"x86_64": ((76, 437), {2: 1, 257: 2}), "aarch64": ((45, 437), {56: 2})}


def version() -> int:
    """Of the kernel's Landlock. Raises OSError if it has none."""
    return call("syscall", _CREATE_RULESET, None, 0, _ASK_FOR_VERSION)


def restrict_writes(folders: Iterable[str], devices: Iterable[str], abi: int) -> None:
    """In `folders`, everything stays allowed. In `devices`, only writing to the files that are there."""
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | (_REFER if abi >= 2 else 0) | (_TRUNCATE if abi >= 3 else 0)
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    allowed = dict.fromkeys(devices, rights & (_WRITE_FILE | _TRUNCATE)) | dict.fromkeys(folders, rights)
    for folder, access in allowed.items():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            descriptor = os.open(folder, O_PATH | os.O_DIRECTORY)
            call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0)
            os.close(descriptor)
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    if abi < 3:
        _deny_truncation()


def _deny_truncation() -> None:
    """Before Linux 6.2, Landlock lets a file be truncated without being opened for writing. A seccomp filter does not.

    The filter cannot read paths, so it also holds in scratch. `ftruncate` and `open(path, "w")` still work there.
    """
    if platform.machine() not in _SYSTEM_CALLS:
        raise OSError(errno.ENOSYS, "this Landlock is too old to keep files from being truncated")
    (truncate, openat2), opening = _SYSTEM_CALLS[platform.machine()]
    load, mask, if_equal, give = 0x20, 0x54, 0x15, 0x06
    allow, deny, absent = 0x7FFF0000, 0x50000 | errno.EACCES, 0x50000 | errno.ENOSYS
    # Each row is an operation, how many rows to skip if it is true and if it is false, and its operand.
    rows = [(load, 0, 0, 0), (if_equal, 0, 1, truncate), (give, 0, 0, deny)]
    rows += [(if_equal, 0, 1, openat2), (give, 0, 0, absent)]  # its flags lie behind a pointer; callers fall back
    for number, argument in opening.items():
        rows += [(if_equal, 0, 5, number), (load, 0, 0, 16 + 8 * argument), (mask, 0, 0, os.O_ACCMODE | os.O_TRUNC)]
        rows += [(if_equal, 0, 1, os.O_RDONLY | os.O_TRUNC), (give, 0, 0, deny), (give, 0, 0, allow)]
    rows.append((give, 0, 0, allow))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows))
    prctl(_PR_SET_SECCOMP, _SECCOMP_FILTER, struct.pack("HP", len(rows), ctypes.addressof(program)))
