"""The records that `Contributions` keeps. None of them keeps a tensor, a graph or an optimizer alive."""

from __future__ import annotations

import weakref
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from torchsan.regions.overlap import contains, overlaps
from torchsan.regions.region import Region
from torchsan.trace.private import version_of
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of
from torchsan.trace.tensor_refs import TensorRef
from torchsan.trace.writes import Write

_ZEROING = frozenset({"zero_", "fill_"})
_SCALING = frozenset({"mul_", "div_"})
_CLAMPING = frozenset({"clamp_", "clamp_min_", "clamp_max_"})


@dataclass(eq=False)
class OptimizerRecord:
    """One optimizer."""

    instance: weakref.ref[Any]
    step_counts: Counter[Instruction] = field(default_factory=Counter)
    last_step: CallSite | None = None
    parameter_ids: frozenset[int] = frozenset()
    """As of its last studied step."""
    listener_state: dict[object, Any] = field(default_factory=dict)
    """State that checks keep on this optimizer."""


@dataclass(eq=False)
class BackwardCall:
    """One call of `backward`, with the passes that reentrant checkpoints run inside it."""

    site: CallSite
    stack: tuple[Instruction, ...]
    """Where each of the user's running functions was, innermost first."""
    number: int
    """Its `Backward.first_new_node`. Later calls have higher numbers."""
    filled: list[Gradient] = field(default_factory=list)
    """The gradients that it added to. Empty for `autograd.grad`."""
    stepped_by: dict[OptimizerRecord, CallSite] = field(default_factory=dict)
    """The optimizers that have used what it added, each with its first such step."""

    def leaves(self) -> list[Tensor]:
        """The tensors to whose `.grad` it added, if they are still alive."""
        return [leaf for each in self.filled if (leaf := each.leaf.get()) is not None]


@dataclass
class StudiedStep:
    """One step of an optimizer, with the backward calls whose gradients it used."""

    optimizer: OptimizerRecord
    previous: CallSite | None
    """Where it took the step before."""
    used: dict[BackwardCall, list[Tensor]] = field(default_factory=dict)
    """For each call, oldest first, the parameters whose gradients held a part from it."""
    reused: list[Tensor] = field(default_factory=list)
    """The parameters whose gradients had been added to, but not cleared, since this optimizer last used them."""
    fresh: list[BackwardCall] = field(default_factory=list)
    """Those of the calls that this optimizer has not stepped on before."""


class Gradient:
    """What the `.grad` of one leaf holds.

    Dropping or replacing it shows at the next `refresh`, by its identity. A write to it comes as an event.
    """

    def __init__(self, leaf: Tensor) -> None:
        self.leaf = TensorRef(leaf)
        self.calls: dict[BackwardCall, int] = {}
        """The studied calls that have added to it since it was cleared, each with the leaf's version at the time."""
        self.used_by: dict[OptimizerRecord, int] = {}
        """The optimizers that have stepped on it since it was cleared, each with how many `calls` it had then."""
        self.used_by_hand: set[int] = set()
        """How many `calls` it had at each update by hand since it was cleared."""
        self.expected: BackwardCall | None = None
        """The running call that may add to it."""
        self.record: StorageRecord | None = None
        self._tensor: TensorRef[Tensor] | None = None
        self._version, self._is_write_traced = 0, False
        self._leaf_state = state_of(leaf)

    def refresh(self, *, is_at_step: bool = False) -> None:
        """Account for what has happened since the last look. A step may write to gradients, and do so untraced."""
        leaf = self.leaf.get()
        grad = None if leaf is None else leaf.grad
        if leaf is None or grad is None:
            self.clear()
            self._tensor = self.record = None
            return
        record, version = record_of(grad), version_of(grad)
        is_same = self._tensor is not None and self._tensor() is grad and record is self.record
        if self.expected is not None:
            if not is_same or version != self._version:
                self._add(self.expected, leaf, is_at_step)
        elif not is_same or (version != self._version and not self._is_write_traced and not is_at_step):
            self.clear()
        self._tensor, self.record, self._version, self._is_write_traced = TensorRef(grad), record, version, False

    def _add(self, call: BackwardCall, leaf: Tensor, is_at_step: bool) -> None:
        if call not in self.calls:
            self.calls[call] = version_of(leaf)
            call.filled.append(self)
        if not is_at_step:
            self._leaf_state = state_of(leaf)
        self.expected = None

    def clear(self) -> None:
        self.calls, self.used_by, self.used_by_hand = {}, {}, set()

    def has_leaf_changed(self, leaf: Tensor) -> bool:
        """Whether a step that has just ended wrote to the leaf. Each step counts as one write, whatever it did."""
        (version, writes), self._leaf_state = self._leaf_state, state_of(leaf)
        return self._leaf_state[0] != version or self._leaf_state[1] not in (writes, writes + 1)

    def before_write(self, write: Write, *, is_in_backward: bool) -> None:
        """Its storage is about to be written. One storage may hold many gradients, as DDP's buckets do."""
        self._is_write_traced = True
        grad = self._tensor and self._tensor.get()
        operation = write.operation.removeprefix("_foreach_")
        if grad is None or (is_in_backward and operation not in _ZEROING):
            return
        own, written = Region.of(grad), write.view_spec.region
        factor = write.args[1] if operation in _SCALING and len(write.args) > 1 else None
        if len(self.calls) in (*self.used_by.values(), *self.used_by_hand):
            # Nothing but clipping has a reason to write to a used gradient, unless the program resets it its own way.
            is_clipping = operation in _CLAMPING or (isinstance(factor, Tensor) and not write.site.is_direct)
            clears = not is_clipping and overlaps(written, own)
        else:
            is_zero = isinstance(factor, int | float) and factor == 0
            replaces = operation in _ZEROING or is_zero or (operation == "copy_" and not write.copies_itself)
            clears = replaces and contains(written, own)
        if clears:
            self.clear()
            self.expected = None


def state_of(leaf: Tensor) -> tuple[int, int]:
    """Its version, and the count of writes to its storage, which has those through `.data` too."""
    record = existing_record(leaf)
    return version_of(leaf), record.writes if record else -2
