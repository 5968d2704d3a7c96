"""Records which loss each gradient comes from, and which part of a graph is older than a step."""

from __future__ import annotations

import itertools
import zlib
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from torchsan.checks.graphs import leaf_of
from torchsan.fix.trial.digests import digest_of
from torchsan.fix.trial.record import RunRecord, TrialSpec
from torchsan.kinds.stale_weights.cures.holding import ForwardRepeater, TrainingProbe, WeightHolder, weights_in
from torchsan.kinds.stale_weights.cures.spellings import spellings_in
from torchsan.kinds.stale_weights.cures.training_log import Pass, Stack, Step
from torchsan.trace.events import Backward, Call, tensors_in
from torchsan.trace.nodes import Node, inputs_of, next_node_number, node_number, nodes_of, walk
from torchsan.trace.private import unobserved
from torchsan.trace.sites import USER, frames, owners
from torchsan.trace.torch_frames import is_in_optimizer

_PASSES_WITH_SPELLINGS, _MOST_STEPS_BACK = 8, 16
_LEAVE_VALUES_ALONE = frozenset({"grad", "requires_grad_", "backward"})


@dataclass
class _Leaf:
    """What is known of one tensor that gets gradients."""

    number: int
    sources: list[int] = field(default_factory=list)
    """The passes that have added to its `.grad` since that was cleared."""
    updates: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=_MOST_STEPS_BACK))
    """The last steps that updated it: the number of the next node at the time, and the step's position."""


class TrainingRecorder(TrainingProbe):
    """Fills in the run's `TrainingLog`. What only a comparison or an edit needs, it records while weights are held."""

    def __init__(self, run: RunRecord, spec: TrialSpec) -> None:
        super().__init__(run, spec)
        self._leaves, self._optimizers, self._modules = (WeakIdKeyDictionary() for _ in range(3))
        self._numbers = itertools.count()
        self._withheld = dict(self.recording.withheld)
        self._calls: list[tuple[int, Stack]] = []
        """The calls that made nodes, each with the number of the next node after it."""
        self._step_numbers: list[int] = []
        self._visits: Counter[Stack] = Counter()
        # Of the pass under way:
        self._pass: Pass | None = None
        self._hooks: dict[int, Any] = {}
        self._filled: dict[int, _Leaf] = {}
        self._set_aside: list[tuple[Tensor, Tensor | None]] = []

    def start(self) -> None:
        if self.is_asked:
            super().start()
            self.around_steps(self._record_step, lambda optimizer: None)
        if self.recording.holds_weights:
            register_module_forward_pre_hook(self.as_hook(self._modules.setdefault))

    def _leaf(self, tensor: Tensor) -> _Leaf:
        if tensor not in self._leaves:
            self._leaves[tensor] = _Leaf(next(self._numbers))
        leaf: _Leaf = self._leaves[tensor]
        return leaf

    def _sources(self, tensor: Tensor) -> list[int]:
        sources, gradient = self._leaf(tensor).sources, tensor.grad
        if sources and (gradient is None or not (gradient.is_sparse or gradient.any())):
            sources.clear()
        return sources

    def after_call(self, call: Call) -> None:
        if call.name == "grad" and isinstance(call.receiver, Tensor) and call.receiver in self._leaves:
            self.log.read_gradients.add(self._leaf(call.receiver).number)
        if not self.recording.holds_weights or is_in_optimizer(call.site):
            return
        if not self._calls or self._calls[-1][0] < next_node_number():
            self._calls.append((next_node_number(), self.stack()))
        read = {self._leaf(each).number for each in call.tensors() if each in self._leaves}
        if read and call.name not in _LEAVE_VALUES_ALONE:
            self.log.readers.setdefault(self.stack(), set()).update(read)

    # Backward passes

    def before_backward(self, backward: Backward) -> None:
        with unobserved():
            nodes = list(walk(nodes_of(backward.roots)))
            if backward.is_outermost:
                losses = [digest_of(each) for each in tensors_in(backward.roots)]
                self._pass = Pass(self.stack(), losses, frozenset(), [])
                self._find_stale_part(self._pass, nodes)
            for tensor in (each for each in map(leaf_of, nodes) if each is not None):
                self._watch(tensor)

    def _watch(self, tensor: Tensor) -> None:
        leaf = self._leaf(tensor)
        if leaf.number in self._hooks or not tensor.requires_grad:  # it may have been frozen since its use
            return
        self._sources(tensor)
        is_withheld = leaf.number in self._withheld.get(len(self.log.passes), ())
        if is_withheld:
            self._set_aside.append((tensor, tensor.grad))
            tensor.grad = None

        def note(_: Tensor) -> None:
            if not is_withheld:
                self._filled[leaf.number] = leaf

        self._hooks[leaf.number] = tensor.register_post_accumulate_grad_hook(note)

    def _find_stale_part(self, record: Pass, nodes: list[Node]) -> None:
        numbers = {node: node_number(node) for node in nodes if leaf_of(node) is None}
        stale: dict[Node, set[int]] = {}
        for node in sorted(numbers, key=numbers.__getitem__):
            steps: set[int] = set()
            for each in inputs_of(node):
                if (tensor := leaf_of(each)) is None:
                    steps |= stale.get(each, set())
                else:
                    steps |= {at for number, at in self._leaf(tensor).updates if numbers[node] < number}
            if steps:
                stale[node] = steps
        record.stale_steps = sorted(set().union(*stale.values()))
        if not self._calls:
            return
        makers = {node: self._maker(number) for node, number in numbers.items()}
        record.forward = frozenset(makers.values())
        if stale:
            last_step = self._step_numbers[record.stale_steps[-1]]
            record.stale_forward = frozenset(makers[node] for node in stale if numbers[node] < last_step)
            record.is_carried = any(
                makers[node] in record.stale_forward for node in stale if numbers[node] >= last_step
            )

    def _maker(self, number: int) -> Stack:
        at = bisect_right(self._calls, number, key=lambda call: call[0])
        return self._calls[min(at, len(self._calls) - 1)][1]

    def after_backward(self, backward: Backward) -> None:
        if not backward.is_outermost:
            return
        if (record := self._pass) is not None and self._filled:
            record.reached, record.filled = frozenset(self._hooks), frozenset(self._filled)
            for leaf in self._filled.values():
                leaf.sources.append(len(self.log.passes))
            self.log.passes.append(record)
            self._visits[record.stack] += 1
            if self.recording.holds_weights and self._visits[record.stack] <= _PASSES_WITH_SPELLINGS:
                self._note_spellings(record)
        self._end_pass()

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        if backward.is_outermost:
            self._end_pass()

    def _note_spellings(self, record: Pass) -> None:
        with unobserved():
            for frame in (each for each in frames() if owners[each.f_code.co_filename] == USER):
                record.spellings.insert(0, spellings_in(frame, lambda tensor: self._leaf(tensor).number))

    def _end_pass(self) -> None:
        with unobserved():
            for hook in self._hooks.values():
                hook.remove()
            for tensor, gradient in self._set_aside:
                tensor.grad = gradient
        self._pass, self._hooks, self._filled, self._set_aside = None, {}, {}, []

    # Steps

    def _record_step(self, optimizer: Optimizer) -> None:
        log, weights = self.log, weights_in(optimizer)
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = len(log.weights)
            log.weights.append(frozenset())
        number = self._optimizers[optimizer]
        log.weights[number] |= {self._leaf(each).number for each in weights}
        sources: defaultdict[int, set[int]] = defaultdict(set)
        for weight in (each for each in weights if each.grad is not None):
            self._leaf(weight).updates.append((next_node_number(), len(log.steps)))
            for at in self._sources(weight):
                sources[at].add(self._leaf(weight).number)
        step = Step(self.stack(), number, len(log.passes), {at: frozenset(each) for at, each in sources.items()})
        log.steps.append(step)
        self._step_numbers.append(next_node_number())
        if self.recording.holds_weights:
            step.gradients = [None if each.grad is None else digest_of(each.grad) for each in weights]
            step.rates = [float(group.get("lr") or 0) for group in optimizer.param_groups]
            step.random_state = _random_state()
            for module in list(self._modules):
                if buffers := [digest_of(each) for each in nn.Module.buffers(module, recurse=False)]:
                    step.buffers.setdefault(type(module).__name__, []).extend(buffers)


def _random_state() -> int:
    on_devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return zlib.crc32(b"".join(bytes(each.tolist()) for each in (torch.get_rng_state(), *on_devices)))


PROBES = [TrainingRecorder, WeightHolder, ForwardRepeater]
"""In this order, so that a step is recorded before its gradients are hidden."""
