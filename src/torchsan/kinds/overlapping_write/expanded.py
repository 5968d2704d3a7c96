"""Tensors in which several positions are one piece of memory."""

import math
import weakref
from typing import NamedTuple

import torch
from torch import Tensor

from torchsan.trace.devices import SyncBudget
from torchsan.trace.events import Call, tensors_in
from torchsan.trace.listeners import Listener
from torchsan.trace.private import unobserved
from torchsan.trace.selection import INDEXED_WRITES, selection_of
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import ViewSpec, existing_record, record_of
from torchsan.trace.tensor_refs import TensorRef

_LARGEST_EXPANSION = 2**24


class Part(NamedTuple):
    """A view of only some of the positions that repeat one element in the expanded tensor `whole`."""

    whole: ViewSpec
    taken_at: CallSite | None


def expanded_axes(tensor: Tensor) -> list[int]:
    if tensor.layout is not torch.strided or tensor.is_nested or 0 not in tensor.stride():
        return []
    return [axis for axis, stride in enumerate(tensor.stride()) if not stride and tensor.shape[axis] > 1]


def share_storage(a: object, b: object) -> bool:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return False
    try:
        return a.untyped_storage() is b.untyped_storage() and record_of(a) is not None
    except RuntimeError:
        return False


def note_expansion(call: Call, listener: Listener) -> None:
    """Remember on the storage which line has expanded it, since that is where the cure goes."""
    for result in tensors_in(call.result):
        if expanded_axes(result) and (record := record_of(result)) is not None:
            record.listener_state.setdefault(listener, {})[call.site.instruction] = TensorRef(result)


def expansion_of(tensor: Tensor | None, listener: Listener) -> Instruction | None:
    """None if several lines have expanded its storage, and none of them made this very tensor."""
    record = existing_record(tensor) if tensor is not None else None
    results = record.listener_state.get(listener, {}) if record else {}
    return next((line for line, result in results.items() if len(results) == 1 or result() is tensor), None)


class Parts:
    """One row of an expanded tensor looks like any other view, so this remembers where such views came from."""

    def __init__(self) -> None:
        self._by_identity: dict[int, tuple[weakref.ref[Tensor], Part]] = {}

    def of(self, tensor: Tensor) -> Part | None:
        known = self._by_identity.get(id(tensor))
        return known[1] if known else None

    def note(self, call: Call) -> bool:
        """Says whether the call has taken its views of an expanded tensor."""
        whole = call.receiver
        part = self.of(whole)
        if part is None and not (isinstance(whole, Tensor) and expanded_axes(whole)):
            return False
        for view in tensors_in(call.result):
            if share_storage(whole, view) and (part or _repeats(view) < _repeats(whole)):
                self._add(view, part or Part(ViewSpec.of(whole), call.site))
        return True

    def _add(self, view: Tensor, part: Part) -> None:
        table, key = self._by_identity, id(view)
        table[key] = TensorRef(view, lambda _: table.pop(key, None)), part


def picks_part(call: Call, target: Tensor, syncs: SyncBudget) -> bool:
    """Whether an indexed write to an expanded tensor picks some of the positions of an element, and not the others."""
    is_indexed = call.name == "__setitem__" or call.name in INDEXED_WRITES
    if not is_indexed or target.numel() > _LARGEST_EXPANSION or record_of(target) is None:
        return False
    is_known_on_host = call.name == "__setitem__" and all(each.is_cpu for each in tensors_in(call.args[1]))
    device = torch.device("cpu") if is_known_on_host else target.device
    if not syncs.allows(device, call.site.instruction):
        return False
    with unobserved():
        meant = torch.zeros(target.shape, dtype=torch.bool, device=device)
        try:
            if selection := selection_of(call.name, call.args, call.kwargs):
                selection.mark(meant)
            else:
                meant[call.args[1]] = True
        except (RuntimeError, IndexError, TypeError):  # the call itself is about to say so
            return False
        axes = expanded_axes(target)
        return bool((meant.any(axes) != meant.all(axes)).any())


def _repeats(tensor: Tensor) -> int:
    return math.prod(tensor.shape[axis] for axis in expanded_axes(tensor))
