"""Follows each gradient that has arrived at a parameter, until a step uses it or it is cleared."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from torch import Tensor

from torchsan.checks.contributions import Contributions
from torchsan.checks.gradients import BackwardCall, state_of
from torchsan.flow.log import FlowLog, GradientRecord
from torchsan.flow.model import Fate
from torchsan.trace.sites import CallSite
from torchsan.trace.tensor_refs import TensorRef


@dataclass(slots=True)
class Arrival:
    """One call's gradient for one parameter. Its record counts it under the fate that it has so far."""

    record: GradientRecord
    call: BackwardCall
    fate: Fate
    is_from_closure: bool
    """Whether an optimizer's step made the call. LBFGS does so many times, and uses each gradient."""

    def __post_init__(self) -> None:
        self.record.fates[self.fate] += 1

    def meet(self, fate: Fate) -> None:
        self.record.fates[self.fate] -= 1
        self.record.fates[fate] += 1
        self.fate = fate


@dataclass(slots=True)
class _Unstepped:
    """The gradients that have come to one parameter since its last step."""

    leaf: TensorRef[Tensor]
    state: tuple[int, int]
    """The parameter's version and count of writes when the latest came."""
    grad: TensorRef[Tensor] | None = None
    """Its `.grad` at that time."""
    arrivals: list[Arrival] = field(default_factory=list)
    is_read: bool = False
    """Whether the user's code has asked for the gradient since."""
    is_unscaled: bool = False
    """Whether a GradScaler has, which it does just before it steps, or skips the step."""

    @property
    def fate_if_gone(self) -> Fate:
        if self.is_unscaled:
            return "skipped"
        return "read" if self.is_read else "cleared"


class Fates:
    """Counts, in the log's `GradientRecord`s, what becomes of each gradient. Parameters are given by their numbers."""

    def __init__(self, log: FlowLog, contributions: Contributions) -> None:
        self._log, self._contributions = log, contributions
        self._unstepped: dict[int, _Unstepped] = {}
        self._records: WeakKeyDictionary[BackwardCall, dict[int, GradientRecord]] = WeakKeyDictionary()

    @property
    def is_any_waiting(self) -> bool:
        arrivals = (arrival for each in self._unstepped.values() for arrival in each.arrivals)
        return any(each.fate in ("waiting", "returned") for each in arrivals)

    def arrive(self, number: int, leaf: Tensor, arrival: Arrival) -> None:
        unstepped = self._unstepped.get(number)
        if unstepped is None or unstepped.leaf() is not leaf:
            unstepped = self._unstepped[number] = _Unstepped(TensorRef(leaf), state_of(leaf))
        unstepped.arrivals.append(arrival)
        unstepped.state, unstepped.is_read, unstepped.is_unscaled = state_of(leaf), arrival.fate == "returned", False
        unstepped.grad = None if leaf.grad is None else TensorRef(leaf.grad)
        self._records.setdefault(arrival.call, {})[number] = arrival.record

    def note_read(self, number: int) -> None:
        if unstepped := self._unstepped.get(number):
            unstepped.is_read = True

    def note_unscaled(self, grads: Iterable[Tensor]) -> None:
        unscaled = set(map(id, grads))
        for each in self._unstepped.values():
            each.is_unscaled |= each.grad is not None and id(each.grad()) in unscaled

    def note_step(self, number: int, optimizer: int, calls: list[BackwardCall]) -> None:
        """The optimizer has updated the parameter, whose gradient held the parts of these calls."""
        for call in calls:
            if record := self._records.get(call, {}).get(number):
                record.optimizers.add(optimizer)
        unstepped = self._unstepped.pop(number, None)
        if unstepped is None or (leaf := unstepped.leaf.get()) is None:
            return
        # As after gradient surgery, or `p.grad = g` with the result of `autograd.grad`.
        is_assigned = not calls and leaf.grad is not None and leaf.grad is not (unstepped.grad and unstepped.grad())
        used = set(calls)
        for arrival in unstepped.arrivals:
            if arrival.call in used or arrival.is_from_closure or (is_assigned and arrival.fate != "skipped"):
                arrival.meet("stepped")
                arrival.record.optimizers.add(optimizer)
            elif arrival.fate == "waiting":
                arrival.meet("cleared")

    def settle(self, site: CallSite | None = None, only: int | None = None) -> None:
        """Find the gradients that are gone, or were used without an optimizer. `site` has just cleared some."""
        for number in list(self._unstepped) if only is None else self._unstepped.keys() & {only}:
            unstepped = self._unstepped[number]
            if (leaf := unstepped.leaf.get()) is None:
                del self._unstepped[number]
                continue
            undecided = [each for each in unstepped.arrivals if each.fate in ("waiting", "returned")]
            if unstepped.is_read and not self._log.parameters[number].optimizers and state_of(leaf) != unstepped.state:
                for arrival in undecided:
                    arrival.meet("by-hand")
                del self._unstepped[number]
            elif undecided:
                held = set(self._contributions.calls_in(leaf))
                for arrival in undecided:
                    if arrival.fate == "waiting" and arrival.call not in held:
                        arrival.meet(unstepped.fate_if_gone)
                        arrival.record.cleared_at = arrival.record.cleared_at or site

    def forget(self) -> None:
        self._unstepped.clear()
