"""Chooses the best way of containment that works on this machine."""

import os

from torchsan.fix.contain.base import Containment, ContainmentError
from torchsan.fix.contain.copies import LandlockCopy, PlainCopy, SandboxCopy
from torchsan.fix.contain.folders import Folders
from torchsan.fix.contain.overlay import Overlay
from torchsan.fix.contain.scratch import Scratch

VARIABLE = "TORCHSAN_CONTAINMENT"
WAYS: dict[str, type[Containment]] = {
    "overlay": Overlay,
    "landlock": LandlockCopy,
    "sandbox-exec": SandboxCopy,
    "copy": PlainCopy,
}


def choose(scratch: Scratch, folders: Folders) -> Containment:
    """The first of `WAYS` whose probe passes. If the variable names one, it is that one or ContainmentError."""
    forced = os.environ.get(VARIABLE)
    if forced and forced not in WAYS:
        raise ContainmentError(f"{VARIABLE} must be one of {', '.join(WAYS)}, not {forced!r}")
    for name in [forced] if forced else WAYS:
        way = WAYS[name](scratch, folders)
        try:
            way.probe()
        except ContainmentError as error:
            reason = error
        else:
            return way
    raise ContainmentError(f"{VARIABLE}={forced} does not work here: {reason}")
