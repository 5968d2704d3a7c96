"""Knows which backward calls have added to each gradient since it was cleared, and which optimizers step on them."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from torchsan.checks.base import Check, Reporter
from torchsan.checks.first_steps import FirstSteps
from torchsan.checks.gradients import BackwardCall, Gradient, OptimizerRecord, StudiedStep
from torchsan.checks.graphs import leaf_of
from torchsan.trace import between_windows, events
from torchsan.trace.events import Backward, Call, Step
from torchsan.trace.nodes import nodes_of, walk
from torchsan.trace.sites import Instruction, user_stack
from torchsan.trace.storage_records import StorageRecord, may_be_written_unseen, record_of
from torchsan.trace.writes import Write

_WALKS_BETWEEN_STEPS = 4
"""A line's further calls, as in accumulation over many batches, are taken to reach only leaves that are known."""


class Contributions(Check):
    """Follows gradients from backward calls into steps, for the checks that need it. It reports nothing itself.

        def after_backward(self, backward):
            if call := self._contributions.call_of(backward):
                call.leaves()                   # whose `.grad` it added to

        def after_step(self, step):
            if studied := self._contributions.of_step(step):
                for call, parameters in studied.used.items(): ...

    Both give None after the first steps of a loop, when nothing is followed, unless `studies_everything` is set.
    A gradient is cleared by dropping, replacing, zeroing or overwriting it. Clipping, unscaling and all-reduce keep it.
    """

    after_call_names = frozenset({"Optimizer.add_param_group"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self.studies_everything = False
        self._first_steps = FirstSteps()
        self._gradients: dict[int, Gradient] = {}
        self._optimizers: dict[int, OptimizerRecord] = {}
        self._records: set[StorageRecord] = set()
        self._walks: Counter[Instruction] = Counter()
        self._call: BackwardCall | None = None

    @property
    def is_studying(self) -> bool:
        return self.studies_everything or self._first_steps.is_studying

    @property
    def optimizers(self) -> list[Any]:
        """The live ones that were made, or have stepped, while it watched."""
        instances = (each.instance() for each in list(self._optimizers.values()))
        return [each for each in instances if each is not None]

    def call_of(self, backward: Backward) -> BackwardCall | None:
        """The record of the outermost pass that is running or has just ended. It is complete in `after_backward`."""
        return self._call if self._call and self._call.number == backward.first_new_node else None

    def of_step(self, step: Step) -> StudiedStep | None:
        """What the step used. It holds the parameters, so do not keep it."""
        return step.listener_state.get(self)

    def calls_in(self, leaf: Tensor) -> list[BackwardCall]:
        """The studied calls that have added to its gradient since that was cleared, oldest first."""
        gradient = self._gradients.get(id(leaf))
        if gradient is None or gradient.leaf() is not leaf:
            return []
        self._refresh([gradient])
        return list(gradient.calls)

    def spans_an_update(self, leaf: Tensor) -> bool:
        """Whether the leaf itself was written between two of the calls that its gradient holds."""
        return bool(self.calls_in(leaf)) and len(set(self._gradients[id(leaf)].calls.values())) > 1

    def count_update_by_hand(self, leaf: Tensor) -> int:
        """Note one, and give how many have used the gradient since it was cleared, each after a further call."""
        if not self.calls_in(leaf):
            return 0
        gradient = self._gradients[id(leaf)]
        gradient.used_by_hand.add(len(gradient.calls))
        return len(gradient.used_by_hand)

    def start(self) -> None:
        super().start()
        for optimizer in list(between_windows.optimizers.values()):
            self._record_of(optimizer)

    def stop(self) -> None:
        super().stop()
        self._forget()

    # Backward calls

    def before_backward(self, backward: Backward) -> None:
        line = backward.site.instruction
        if backward.is_outermost:
            self._first_steps.before_backward(line)
            self._call = None
            if not self.is_studying:
                self._forget()
                return
            self._call = BackwardCall(backward.site, tuple(user_stack()), backward.first_new_node)
            self._walks[line] += backward.accumulates
        if self._call is None or not backward.accumulates:
            return
        if backward.inputs:
            reached = (each if isinstance(each, Tensor) else leaf_of(each.node) for each in backward.inputs)
            gradients = self._follow(reached)
        elif self._walks[line] <= _WALKS_BETWEEN_STEPS or self.studies_everything:
            roots = [each for each in backward.roots if isinstance(each, Tensor)]
            gradients = self._follow((*roots, *map(leaf_of, walk(nodes_of(backward.roots)))))
        else:
            gradients = list(self._gradients.values()) if backward.is_outermost else []
        self._refresh(gradients)
        for gradient in gradients:
            gradient.expected = self._call

    def after_backward(self, backward: Backward) -> None:
        if backward.is_outermost and self._gradients:
            expecting = [each for each in self._gradients.values() if each.expected is not None]
            self._refresh(expecting)
            for gradient in expecting:
                gradient.expected = None
            self._gradients = {key: each for key, each in self._gradients.items() if each.leaf() is not None}

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        self.after_backward(backward)

    def _follow(self, tensors: Iterable[Tensor | None]) -> list[Gradient]:
        found = []
        for leaf in tensors:
            if leaf is not None and leaf.is_leaf:
                gradient = self._gradients.get(id(leaf))
                if gradient is None or gradient.leaf() is not leaf:
                    record_of(leaf)  # so that writes to it are counted
                    gradient = self._gradients[id(leaf)] = Gradient(leaf)
                found.append(gradient)
        return found

    def _refresh(self, gradients: Iterable[Gradient], *, is_at_step: bool = False) -> None:
        for gradient in gradients:
            gradient.refresh(is_at_step=is_at_step)
            record = gradient.record
            if record is not None and (storage := record.storage()) is not None:
                if (
                    may_be_written_unseen(record, storage)
                    and (gradient.used_by or gradient.used_by_hand)
                    and not is_at_step
                ):
                    gradient.clear()
                record.write_listeners.setdefault(self, weakref.WeakSet()).add(gradient)
                self._records.add(record)

    def before_write(self, write: Write) -> None:
        for gradient in list(write.record.write_listeners.get(self, ())):
            if gradient.record is write.record:
                gradient.before_write(write, is_in_backward=bool(events.backwards))

    # Steps

    def after_call(self, call: Call) -> None:
        self._record_of(call.receiver)

    def after_step(self, step: Step) -> None:
        optimizer = self._record_of(step.instance)
        self._first_steps.before_step(step.site.instruction, optimizer.step_counts)
        if self.is_studying:
            step.listener_state[self] = self._study(step, optimizer)
            self._walks.clear()
            self._records = {each for each in self._records if each.storage() is not None}
        optimizer.last_step = step.site
        self._first_steps.after_step()

    def _study(self, step: Step, optimizer: OptimizerRecord) -> StudiedStep:
        optimizer.parameter_ids = frozenset(map(id, (*step.updated, *step.idle)))
        gradients = self._follow(step.updated)
        self._refresh(gradients, is_at_step=True)
        studied, used = StudiedStep(optimizer, optimizer.last_step), dict[BackwardCall, list[Tensor]]()
        always_writes = type(step.instance).__module__.startswith("torch.optim.")
        for gradient in gradients:
            leaf = gradient.leaf.get()
            assert leaf is not None
            for call in gradient.calls:
                used.setdefault(call, []).append(leaf)
            # An optimizer that accumulates by itself is asked to step after each batch, and mostly does nothing.
            if gradient.has_leaf_changed(leaf) or always_writes:
                if gradient.used_by.get(optimizer, len(gradient.calls)) < len(gradient.calls):
                    studied.reused.append(leaf)
                gradient.used_by[optimizer] = len(gradient.calls)
        studied.used = dict(sorted(used.items(), key=lambda item: item[0].number))
        studied.fresh = [call for call in studied.used if optimizer not in call.stepped_by]
        for call in studied.fresh:
            call.stepped_by[optimizer] = step.site
        return studied

    def _record_of(self, optimizer: Any) -> OptimizerRecord:
        records, key = self._optimizers, id(optimizer)
        if key not in records:
            records[key] = OptimizerRecord(weakref.ref(optimizer, lambda _: records.pop(key, None)))
        return records[key]

    def _forget(self) -> None:
        while self._records:
            self._records.pop().write_listeners.pop(self, None)
        self._gradients.clear()
        self._walks.clear()
