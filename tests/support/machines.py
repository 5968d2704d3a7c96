"""Puts a process in the position of another user, or on an older or stricter machine, for the tests of containment."""

import os
import struct
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

from torchsan.fix.contain import landlock
from torchsan.fix.contain.linux import call, prctl

MACHINES = {
    "overlay as a user": ("overlay", "from support.machines import become_a_user; become_a_user()"),
    "landlock 1": ("landlock", "from support.machines import use_first_landlock; use_first_landlock()"),
}
"""For each, the value of TORCHSAN_CONTAINMENT, and the code that sets it up."""
OVERLAYS = ["overlay", "overlay as a user"]
DENYING = ["landlock", "landlock 1", "sandbox-exec"] if sys.platform == "darwin" else ["landlock", "landlock 1"]
WAYS = [*OVERLAYS, *DENYING, "copy"]


def sampled(ways, *kept):
    """Parameters for a test, of which `make test` takes only those that are kept."""
    return [way if way in kept else pytest.param(way, marks=pytest.mark.exhaustive) for way in ways]


def skip(reason):
    print(reason, file=sys.stderr, flush=True)
    os._exit(77)


@cache
def is_offered(way):
    """Asked without torchsan's own probes, so that a fault in those fails the tests and does not skip them."""
    if sys.platform != "linux":
        return way == "sandbox-exec"
    if way == "landlock":
        try:
            return landlock.version() > 0
        except OSError:
            return False
    script = "mount -t tmpfs none $0 && cd $0 && mkdir a b c && mount -t overlay none -o $1 a"
    with tempfile.TemporaryDirectory() as folder:
        command = ["unshare", "-Urm", "sh", "-c", script, folder, "lowerdir=a,upperdir=b,workdir=c,userxattr"]
        try:
            return subprocess.run(command, capture_output=True).returncode == 0
        except FileNotFoundError:
            return False


def become_a_user(set_up=lambda: None, *, number=1000):
    """A user without capabilities, who owns what the caller owned. `set_up` runs while mounts can still be made."""
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", 0x10000000 | 0x20000)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{number} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{number} {group} 1")
        call("mount", None, "/", None, 16384 | 1 << 18, None)
    except (OSError, AttributeError) as error:
        skip(f"no user namespaces: {error}")
    set_up()
    prctl(38, 1)
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


def lose_the_right_to_mount():
    """As root in a container, who keeps other capabilities."""
    if sys.platform != "linux":
        skip("no capabilities")
    kept = int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16) & ~(1 << 21)
    low, high = kept % 2**32, kept >> 32
    call("capset", struct.pack("Ii", 0x20080522, 0), struct.pack("6I", low, low, 0, high, high, 0))


def forbid_namespaces():
    """As most containers do. For `become_a_user`: the limit is that of its own namespace."""
    try:
        Path("/proc/sys/user/max_user_namespaces").write_text("0")
    except OSError as error:
        skip(f"cannot forbid namespaces: {error}")


def use_first_landlock():
    """The kernel then enforces only what Linux 5.13 did."""
    landlock.version = lambda: 1
