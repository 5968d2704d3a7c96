"""Linux's namespaces and mounts, as far as the overlays need them."""

import contextlib
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from torchsan.fix.contain.linux import O_PATH, call

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_RDONLY, _NOSUID, _NODEV, _NOEXEC = 1, 2, 4, 8
_REMOUNT, _BIND, _MOVE, _REC, _PRIVATE = 32, 4096, 8192, 16384, 1 << 18
_CAPABILITY_VERSION = 0x20080522


def enter_namespace() -> bool:
    """Give this process mounts of its own, which nobody else sees. Says whether that took a user namespace."""
    try:
        call("unshare", _CLONE_NEWNS)
        is_unprivileged = False
    except PermissionError:
        _enter_user_namespace()
        is_unprivileged = True
    call("mount", None, "/", None, _REC | _PRIVATE, None)
    return is_unprivileged


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    with _mapping_every_id() if user == 0 else contextlib.nullcontext():
        call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    if not Path("/proc/self/uid_map").read_text():
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    if not Path("/proc/self/gid_map").read_text():
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


@contextlib.contextmanager
def _mapping_every_id() -> Iterator[None]:
    """So that a container's root can still use other users' files. Only a process outside may write such a map."""
    reader, writer = os.pipe()
    inside = os.getpid()
    if (outside := os.fork()) == 0:
        try:
            os.close(writer)
            os.read(reader, 1)
            for name in ("uid_map", "gid_map"):
                ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
                Path(f"/proc/{inside}", name).write_text("".join(f"{at} {at} {size}\n" for at, _, size in ranges))
        finally:
            os._exit(0)
    try:
        yield
    finally:
        os.close(reader)
        os.close(writer)
        os.waitpid(outside, 0)


def drop_capabilities() -> None:
    """A user namespace grants them all, and a program would then get past the modes of its files."""
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))


def mount_points() -> list[str]:
    """Sorted, so that each comes before those below it."""
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    names = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4]) for line in lines)
    return sorted(set(map(os.fsdecode, names)))


def socket_files() -> list[str]:
    """Where servers listen: for user names, displays, CUDA's MPS."""
    with contextlib.suppress(OSError):
        rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
        return sorted({os.fsdecode(row[7]) for row in rows if len(row) == 8 and row[7].startswith(b"/")})
    return []


def is_read_only(path: str) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def bind(source: str, target: str, *, recursive: bool = False) -> None:
    call("mount", source, target, None, _BIND | (_REC if recursive else 0), None)


def make_read_only(target: str) -> None:
    # A user namespace may not clear these flags. They have the same values in statvfs and in mount.
    kept = os.statvfs(target).f_flag & (_NOSUID | _NODEV | _NOEXEC)
    call("mount", None, target, None, _REMOUNT | _BIND | _RDONLY | kept, None)


def mount_memory(target: str, *, read_only: bool = False) -> None:
    call("mount", "tmpfs", target, "tmpfs", _RDONLY if read_only else 0, None)


def mount_overlay(lower: str, upper: str, work: str, target: str, options: str) -> None:
    with contextlib.ExitStack() as opened:
        names = []
        for path in (lower, upper, work):  # by descriptor, since a comma or a colon in a path would end it
            descriptor = os.open(path, O_PATH)
            opened.callback(os.close, descriptor)
            names.append(f"/proc/self/fd/{descriptor}")
        call("mount", "overlay", target, "overlay", 0, "lowerdir={},upperdir={},workdir={},".format(*names) + options)


def switch_root(root: str) -> None:
    os.chdir(root)
    call("mount", ".", "/", None, _MOVE, None)
    os.chroot(".")
    os.chdir("/")
