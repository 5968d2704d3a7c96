"""Tracks the tensors that backward reads although autograd never saved them.

This is what `checkpoint_reads` and `ctx_attributes` have in common. Forward gives each such tensor a `Save`. During
backward, each call that reads a changed one gets a stand-in with the old values, or is refused or reported.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from torchsan.regions.region import Region
from torchsan.trace import calls, faults, mode_stack, reads
from torchsan.trace.devices import is_capturing
from torchsan.trace.private import unobserved
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.conflicts import ON_CONFLICT, Conflict
from torchsan.undo.copies import differs_from, laid_out, mark_as_restored
from torchsan.undo.refusals import raise_if, refusal
from torchsan.undo.save import Save
from torchsan.undo.saving import save_of

F = TypeVar("F", bound=Callable[..., None])


class ReadTracker(reads.Reader):
    """Is told which tensors each call reads, from `start` to `stop`.

    Under `watch`, calls are traced already. Under `protect`, it has them traced for that long.
    """

    is_needed = True
    """False where it is known beforehand that tracking would find nothing."""
    _call_mode: calls.CallMode | None = None
    _is_on = False

    def __init__(self, *, protects: bool) -> None:
        self.protects = protects

    def start(self) -> None:
        reads.add(self)
        self._is_on = True
        self._call_mode = mode_stack.start() if self.protects else None

    def stop(self) -> None:
        if self._is_on:
            self._is_on = False
            reads.remove(self)
            if self._call_mode is not None:
                mode_stack.stop(self._call_mode)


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
    save.follow_object(tensor)
    return save


def changed_elements(save: Save, now: Tensor) -> Tensor | None:
    """Which elements of `now` are not as they were saved. None if none can differ, or a CUDA graph is captured."""
    if is_capturing(now.device):
        return None
    with unobserved():
        if save.is_protected and save.why_lost:
            return torch.ones((), dtype=torch.bool, device=now.device).expand(now.shape)
        if save.fingerprint is not None and save.program_tensor() is now:
            return differs_from(save.fingerprint, now).expand(now.shape)
    return save.differences_in(now) if save.may_differ() else None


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
        ON_CONFLICT.emit(Conflict(save, None))
    return copy


class Change(NamedTuple):
    """A saved tensor that a call has read again, and that may not be what it was."""

    save: Save
    is_used: Tensor
    """Whether the call used an element that has changed, as a boolean on the device."""
    changed: Tensor | None
    """Which of the saved elements have. Only a report needs that."""

    def refuse_or_report(self, kept_in: str, reason: str) -> None:
        """To be called once backward is known to depend on that call. It does nothing if no used element changed."""
        save = self.save
        if save.is_protected:
            raise_if(lambda: self.is_used, self.is_used, partial(refusal, save, reason, kept_in))
            return
        with unobserved():
            is_used = bool(self.is_used)
        if is_used:
            ON_CONFLICT.emit(Conflict(save, save.first_write(), changed=self.changed, kept_in=kept_in))
