"""Where a running program is. A site is cheap to record; its text is looked up only for a finding."""

from __future__ import annotations

import dis
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from torchsan.source.ownership import is_user_code
from torchsan.trace import threads

USER, LIBRARY, PASS_THROUGH = range(3)

OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
OPERATOR_CALLS = TORCH_FOLDER + "_ops.py"
_THREADING = threading.Thread.run.__code__.co_filename

# These only pass a call on, so `F.relu(x)` counts as made by whoever called it.
_PASS_THROUGH_FILES = frozenset(
    TORCH_FOLDER + os.path.normpath(name)
    for name in (
        "_jit_internal.py",
        "_ops.py",
        "_tensor.py",
        "autograd/__init__.py",
        "autograd/function.py",
        "autograd/graph.py",
        "functional.py",
        "nn/functional.py",
        "nn/init.py",
        "overrides.py",
        "utils/_device.py",
    )
)


class Instruction(NamedTuple):
    """One bytecode instruction: a code object, and an offset into it."""

    code: CodeType
    lasti: int

    # Code objects hash all that they contain, and are equal even if they come from different files.
    def __hash__(self) -> int:
        return id(self[0]) + self[1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instruction) and self[0] is other[0] and self[1] == other[1]

    def __ne__(self, other: object) -> bool:
        return not self == other


class CallSite(NamedTuple):
    """The innermost instruction of the user's own code, and the library's that did the work for it, if one did."""

    code: CodeType
    lasti: int
    library: Instruction | None = None

    @property
    def instruction(self) -> Instruction:
        return _new(Instruction, self[:2])

    @property
    def address(self) -> int:
        """Tells its instruction from all others while the code lives. It is far cheaper to hash than the site."""
        return id(self[0]) + self[1]

    @property
    def is_direct(self) -> bool:
        """Whether the user's own line made the call."""
        return self.library is None and owners[self.code.co_filename] == USER


class _Owners(dict[str, int]):
    """Says whose code a file holds: `USER`, `LIBRARY` or `PASS_THROUGH`. Each file is looked at once."""

    def __missing__(self, filename: str) -> int:
        if filename in _PASS_THROUGH_FILES or filename.startswith(OUR_FOLDER):
            owner = PASS_THROUGH
        else:
            owner = USER if is_user_code(filename) else LIBRARY
        self[filename] = owner
        return owner


owners = _Owners()
_new = tuple.__new__  # twice as fast as the constructors, and this runs for every operation


def here(start: FrameType | None = None) -> CallSite:
    """The site of what this thread is doing now, from the frame `start` outwards."""
    user, library = nearest_frames(start or sys._getframe(1))
    if user is not None:
        inner = library and _new(Instruction, (library.f_code, library.f_lasti))
        return _new(CallSite, (user.f_code, user.f_lasti, inner))
    start = start or sys._getframe(1)
    return site_in((frame, frame.f_lasti) for frame in frames(start)) or CallSite(start.f_code, start.f_lasti)


def nearest_frames(frame: Any) -> tuple[FrameType | None, FrameType | None]:
    """In this thread, the innermost frame of the user's, and the innermost of a library that it has called."""
    try:  # the end of the stack is an error, which spares each frame a test
        while (owner := owners[frame.f_code.co_filename]) == PASS_THROUGH:
            frame = frame.f_back
        if owner == USER:
            return frame, None
        library, frame = frame, frame.f_back
        while owners[frame.f_code.co_filename]:  # `USER` is 0
            frame = frame.f_back
    except AttributeError:
        return None, None
    return frame, library


def frames(start: FrameType | None = None) -> Iterator[FrameType]:
    """The stack, innermost first. On a thread that works for another, that one's follows."""
    yield from _outwards(start or sys._getframe(1))
    yield from _frames_of_callers()


def _frames_of_callers() -> Iterator[FrameType]:
    for caller in threads.callers():
        yield from _outwards(caller.frame)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        if frame.f_code.co_filename != _THREADING:
            yield frame
        frame = frame.f_back


def user_stack() -> list[Instruction]:
    """Where each of the user's running functions is, innermost first."""
    instructions = []
    for start in (sys._getframe(1), *(caller.frame for caller in threads.callers())):
        frame: FrameType | None = start
        while frame is not None:  # not `frames()`, since this runs for every step and every write of the user's
            if owners[frame.f_code.co_filename] == USER:
                instructions.append(_new(Instruction, (frame.f_code, frame.f_lasti)))
            frame = frame.f_back
    return instructions


def stack_key(start: FrameType | None = None) -> tuple[int, ...]:
    """Tells this thread's stack from others, as `user_stack` does, but is quick to make and to compare."""
    frame: FrameType | None = start or sys._getframe(1)
    addresses = []
    while frame is not None:
        if not owners[frame.f_code.co_filename]:
            addresses.append(id(frame.f_code) + frame.f_lasti)
        frame = frame.f_back
    return tuple(addresses)


def next_operation(instruction: Instruction) -> str:
    """The name of the opcode that follows."""
    following = instruction.code.co_code[instruction.lasti + 2 :: 2]
    return next((name for each in following if (name := dis.opname[each]) not in ("CACHE", "CALL", "EXTENDED_ARG")), "")


def first_apart(stack: Sequence[Instruction], other: Sequence[Instruction]) -> Instruction | None:
    """The outermost call of one such stack that is not in the other."""
    return next((own for own, each in zip(reversed(stack), reversed(other), strict=False) if own != each), None)


def trail_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """The frames that led to an exception, innermost first, each with the instruction that failed."""
    trail = []
    entry = error.__traceback__
    while entry is not None:
        trail.append((entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    callers = trail[0][0].f_back if trail else None
    trail.reverse()
    return trail + [(frame, frame.f_lasti) for frame in chain(_outwards(callers), _frames_of_callers())]


def site_in(trail: Iterable[tuple[FrameType, int]]) -> CallSite | None:
    library = None
    for frame, lasti in trail:
        owner = owners[frame.f_code.co_filename]
        if owner == USER:
            return CallSite(frame.f_code, lasti, library)
        if library is None and owner == LIBRARY:
            library = Instruction(frame.f_code, lasti)
    return CallSite(*library) if library else None
