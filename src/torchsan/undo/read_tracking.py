"""What the readers of checkpoints and of `ctx` attributes have in common."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, Self, TypeVar, cast

import torch
from torch import Tensor

from torchsan.regions.region import Region
from torchsan.trace import calls, faults, reads
from torchsan.trace.devices import is_capturing
from torchsan.trace.private import unobserved
from torchsan.undo import conflicts
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.conflicts import Conflict
from torchsan.undo.copies import differs_from, laid_out
from torchsan.undo.save import Save
from torchsan.undo.saving import cause_of, differences_in, mark_as_restored, may_differ, refusal, save_of
from torchsan.undo.verify import raise_if

F = TypeVar("F", bound=Callable[..., None])


class ReadTracker(reads.Reader):
    """A reader that is on from `start` to `stop`, or inside `with`. Under `watch` the function mode is on already."""

    def __init__(self, *, protects: bool) -> None:
        self.protects = protects
        self._observer: calls.CallMode | None = None
        self._is_on = False

    def start(self) -> None:
        reads.add(self)
        self._is_on = True
        self._observer = calls.start() if self.protects else None

    def stop(self) -> None:
        if self._is_on:
            self._is_on = False
            reads.remove(self)
            if self._observer is not None:
                calls.stop(self._observer)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def contained(method: F) -> F:
    """A fault of ours ends the watching, and not the program. Under `protect` it must raise, like a refusal."""

    @wraps(method)
    def guarded(self: Any, *args: Any) -> None:
        try:
            method(self, *args)
        except Exception as error:
            if self.protects:
                raise
            faults.report(error)

    return cast(F, guarded)


def remember(tensor: Tensor, block: ProtectedBlock | None) -> Save:
    """Keep the values of a tensor that backward will read from the program's own object."""
    save = save_of(tensor, block, is_kept_by_others=True)
    save.holder = weakref.ref(tensor)
    return save


def is_disturbed(save: Save) -> bool:
    return may_differ(save) or save.rebound is not None or bool(save.block and save.lost)


def changed_elements(save: Save, now: Tensor) -> Tensor | None:
    """Which elements of `now` are not as they were saved. None if none can be, or nobody may look. It never waits."""
    if is_capturing(now.device):
        return None
    with unobserved():
        if save.block and save.lost:
            return torch.ones((), dtype=torch.bool, device=now.device).expand(now.shape)
        if save.rebound is not None and save.holder() is now:
            return differs_from(save.rebound, now).expand(now.shape)
    return differences_in(save, now) if may_differ(save) else None


def can_restore(save: Save) -> bool:
    return save.block is not None and may_differ(save)


def stand_in_for(tensor: Tensor, saves: list[Save], values: Tensor) -> Tensor:
    """A tensor with these values, which passes its gradient on to the program's own."""
    with unobserved():
        if tensor.requires_grad:
            with torch.enable_grad():
                copy = tensor.clone()
            copy.data.copy_(values)
        else:
            copy = laid_out(values, Region.of(tensor))  # an expanded mask stays small
        mark_as_restored(copy)
    for save in saves:
        conflicts.ON_CONFLICT.emit(Conflict(save, None))
    return copy


class Change(NamedTuple):
    """A saved tensor that a call has read again, and that may not be what it was."""

    save: Save
    is_used: Tensor
    """Whether the call used an element that has changed, as a boolean on the device."""
    changed: Tensor | None
    """Which of the saved elements have. Only a report needs that."""

    def object_to(self, kept_in: str, reason: str) -> None:
        """Backward depends on that call. Refuse or report, if the change is real."""
        save = self.save
        if save.block:
            raise_if(lambda: self.is_used, self.is_used, partial(refusal, save, reason, kept_in))
            return
        with unobserved():
            is_used = bool(self.is_used)
        if is_used:
            conflicts.ON_CONFLICT.emit(Conflict(save, cause_of(save), changed=self.changed, kept_in=kept_in))
