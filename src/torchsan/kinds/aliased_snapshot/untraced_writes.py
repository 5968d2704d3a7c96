"""aliased-snapshot, where the writes are not traced: an array that NumPy refills, and an optimizer's own state."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor
from torch.optim import Optimizer

from torchsan.checks.base import Check, Reporter, related
from torchsan.kinds.aliased_snapshot import KIND, collecting, messages
from torchsan.syntax.running import node_of
from torchsan.trace import torch_frames
from torchsan.trace.events import Call, Step, tensors_in
from torchsan.trace.listeners import EVERY_TIME, Interest
from torchsan.trace.sites import CallSite, Instruction, user_stack
from torchsan.trace.storage_records import StorageRecord, record_of

_SAMPLE = 64
_MOST_ENTRIES = 32


class _Wrapped(NamedTuple):
    """A tensor made of an array, with some of the values that the array held then."""

    record: weakref.ref[StorageRecord]
    layout: tuple[object, ...]
    sample: bytes


class RefilledArray(Check):
    """One line wraps the same array again and again, with other values in it, and all the tensors are kept."""

    kind = KIND
    after_call_names = frozenset({"from_numpy", "as_tensor", "asarray", "Tensor"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._wrapped: dict[Instruction, list[_Wrapped]] = {}

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return EVERY_TIME if site.is_direct else None

    def after_call(self, call: Call) -> None:
        array, tensor, site = call.receiver, call.result, call.site
        if not hasattr(array, "flat") or not collecting.copies_needed(site.instruction):
            return
        record = record_of(tensor)
        if record is None or tensor.untyped_storage().resizable():
            return
        sample = array.flat[:: max(array.size // _SAMPLE, 1)].tobytes()
        new = _Wrapped(weakref.ref(record), (tensor.data_ptr(), array.shape, array.strides), sample)
        earlier = self._wrapped.get(site.instruction, [])[-2:]
        kept = [each for each in earlier if each.layout == new.layout and each.sample != sample and _is_kept(each)]
        self._wrapped[site.instruction] = [*kept, new]
        if len(kept) == 2 and not self.counts_repeat(site):
            node = node_of(site)
            facts = messages.facts_for([node], call.name)
            self.found(site, messages.SAME_EACH_TIME, facts=facts, help=messages.help_for(node, facts))


def _is_kept(wrapped: _Wrapped) -> bool:
    """By the program: what a graph has saved is a matter for untracked-write."""
    record = wrapped.record()
    return record is not None and record.guard() is None


@dataclass(slots=True)
class _Taken:
    """One call of `optimizer.state_dict()`."""

    identity: int
    """Of the dictionary of states. Holding that would keep its tensors alive."""
    site: CallSite
    stack: list[Instruction]
    stepped_at: CallSite | None = None


class KeptOptimizerState(Check):
    """`optimizer.state_dict()` holds the very tensors that each step updates."""

    kind = KIND
    before_call_names = frozenset({"untyped_storage"})
    after_call_names = frozenset({"Optimizer.state_dict", "Optimizer.load_state_dict"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._taken: weakref.WeakKeyDictionary[Optimizer, dict[Instruction, _Taken]] = weakref.WeakKeyDictionary()

    def after_call(self, call: Call) -> None:
        if call.name == "Optimizer.load_state_dict":
            self._check(call.argument(1, "state_dict"), call.site, messages.LOADED_ONTO_ITSELF)
        elif isinstance(state := call.result.get("state"), dict) and state:
            site = CallSite(call.site.code, call.site.lasti)
            takings = self._taken.setdefault(call.receiver, {})
            for instruction in [instruction for instruction, each in takings.items() if each.identity == id(state)]:
                del takings[instruction]
            takings[site.instruction] = _Taken(id(state), site, user_stack())

    def after_step(self, step: Step) -> None:
        for optimizer, takings in self._taken.items() if self._taken else ():
            if step.updated and step.updated[0] in optimizer.state:
                for taken in takings.values():
                    taken.stepped_at = step.site

    def before_call(self, call: Call) -> None:
        if not any(each.stepped_at for takings in self._taken.values() for each in takings.values()):
            return
        for saved in torch_frames.objects_being_saved():
            for each in _dictionaries(saved):
                self._check(each, call.site, messages.SAVED, is_save=True)

    def _check(self, given: Any, site: CallSite, use: str, *, is_save: bool = False) -> None:
        state = given.get("state") if isinstance(given, dict) else None
        for optimizer, takings in self._taken.items():
            taken = next((each for each in takings.values() if each.identity == id(state) and each.stepped_at), None)
            if taken is None or not _holds(optimizer, next(tensors_in(state), None)):
                continue
            del takings[taken.site.instruction]
            if is_save and collecting.is_repeated_without(user_stack(), taken.stack):
                continue  # saved again and again, so it is meant to follow
            node = node_of(taken.site)
            facts = messages.facts_for([node], "state_dict")
            also = related("written", messages.WRITTEN, taken.stepped_at) + related("read", use, site)
            self.found(taken.site, messages.NO_COPY, facts=facts, also=also, help=messages.help_for(node, facts))


def _holds(optimizer: Optimizer, tensor: Tensor | None) -> bool:
    return any(each is tensor for each in tensors_in(list(optimizer.state.values())))


def _dictionaries(saved: object, depth: int = 2) -> Iterator[dict[Any, Any]]:
    if isinstance(saved, dict) and len(saved) <= _MOST_ENTRIES:
        yield saved
        for each in saved.values() if depth else ():
            yield from _dictionaries(each, depth - 1)
