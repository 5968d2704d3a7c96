"""Probes that take from a run all that depends on the order of its steps and forward passes."""

from __future__ import annotations

import ast
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from torchsan.fix.trial.record import RunRecord, TrialSpec
from torchsan.fix.trial.recorder import EVERY_CALL, Probe
from torchsan.kinds.stale_weights.cures.training_log import Recording, Stack, TrainingLog
from torchsan.syntax.running import node_of
from torchsan.trace.events import ANY_WRITING_CALL, Backward, Call, tensors_in
from torchsan.trace.private import unobserved
from torchsan.trace.sites import CallSite, Instruction, user_stack
from torchsan.trace.storage_records import existing_record, record_of


def weights_in(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


class TrainingProbe(Probe):
    """A probe that starts only in a run that has a `Recording`. It may use PyTorch's public global hooks."""

    def __init__(self, run: RunRecord, spec: TrialSpec) -> None:
        super().__init__(run, spec)
        self.is_asked = isinstance(spec.probe_settings, Recording)
        self.recording = spec.probe_settings if isinstance(spec.probe_settings, Recording) else Recording()
        self._stacks: dict[tuple[Instruction, ...], Stack] = {}
        self._steps_under_way: Counter[int] = Counter()

    @property
    def log(self) -> TrainingLog:
        return self.run.evidence(TrainingLog)

    def stack(self) -> Stack:
        key = tuple(user_stack())
        if key not in self._stacks:
            self._stacks[key] = tuple(self.location_of(CallSite(*each)) for each in reversed(key))
        return self._stacks[key]

    def as_hook(self, handler: Callable[[Any], None]) -> Callable[..., None]:
        """The handler gets the hook's first argument. No other probe sees its work, and the program not its faults."""

        def hook(first: Any, *_: object) -> None:
            try:
                if self.run.is_recorded:
                    with unobserved():
                        handler(first)
            except Exception as error:
                self.on_fault(error)

        return hook

    def around_steps(self, before: Callable[[Optimizer], None], after: Callable[[Optimizer], None]) -> None:
        """A subclass's `step` that calls its parent's counts once."""

        def enter(optimizer: Optimizer) -> None:
            self._steps_under_way[id(optimizer)] += 1
            if self._steps_under_way[id(optimizer)] == 1:
                before(optimizer)

        def leave(optimizer: Optimizer) -> None:
            self._steps_under_way[id(optimizer)] -= 1
            if not self._steps_under_way[id(optimizer)]:
                del self._steps_under_way[id(optimizer)]
                after(optimizer)

        register_optimizer_step_pre_hook(self.as_hook(enter))
        register_optimizer_step_post_hook(self.as_hook(leave))


class WeightHolder(TrainingProbe):
    """Hides the gradients from each step, and takes back each other write to weights once training has begun."""

    before_call_names = frozenset({ANY_WRITING_CALL, "data=", "backward"})

    def __init__(self, run: RunRecord, spec: TrialSpec) -> None:
        super().__init__(run, spec)
        self._hidden: dict[int, list[tuple[Tensor, Tensor | None]]] = {}
        self._overwritten: list[tuple[Tensor, Tensor]] = []
        self._writes = 0

    def start(self) -> None:
        if self.recording.holds_weights:
            super().start()
            self.around_steps(self._hide_gradients, self._show_gradients)

    def _hide_gradients(self, optimizer: Optimizer) -> None:
        self.log.steps[-1].writes_before = self._writes
        self._hidden[id(optimizer)] = [(weight, weight.grad) for weight in weights_in(optimizer)]
        for weight in weights_in(optimizer):
            weight.grad = None

    def _show_gradients(self, optimizer: Optimizer) -> None:
        for weight, gradient in self._hidden.pop(id(optimizer)):
            weight.grad = gradient

    def before_call(self, call: Call) -> None:
        if call.name == "backward":
            if self.recording.keeps_graphs:
                call.kwargs["retain_graph"] = True
        elif self.log.passes and not self._hidden and call.name != "requires_grad_":
            targets = filter(self._is_weight, tensors_in(call.receiver if call.name == "data=" else call.target))
            with unobserved():
                self._overwritten = [(each, each.detach().clone()) for each in targets]

    def after_call(self, call: Call) -> None:
        if call.name in ("data", "detach") and isinstance(call.receiver, nn.Parameter):
            if (record := record_of(call.receiver)) is not None:
                record.listener_state[self] = True
        elif self._overwritten:
            self._writes += 1
            self.log.writers.add(self.stack())
            with unobserved():
                for weight, old in self._overwritten:
                    if weight.shape == old.shape:
                        weight.data.copy_(old)
            self._overwritten = []

    def _is_weight(self, tensor: Tensor) -> bool:
        if isinstance(tensor, nn.Parameter):
            return not nn.parameter.is_lazy(tensor)
        return (record := existing_record(tensor)) is not None and self in record.listener_state


class ForwardRepeater(TrainingProbe):
    """Gives each module the buffers of its first call again, and seeds each call by its text."""

    before_call_names = EVERY_CALL
    after_call_names = frozenset()

    def __init__(self, run: RunRecord, spec: TrialSpec) -> None:
        super().__init__(run, spec)
        self._first_buffers = WeakIdKeyDictionary()
        self._visits: Counter[tuple[Stack, str]] = Counter()
        self._texts: dict[Instruction, str] = {}

    def start(self) -> None:
        if self.recording.repeats_forward:
            super().start()
            register_module_forward_pre_hook(self.as_hook(self._restore_buffers))

    def _restore_buffers(self, module: nn.Module) -> None:
        first = self._first_buffers.setdefault(module, {})
        for name, buffer in module.named_buffers(recurse=False):
            if not nn.parameter.is_lazy(buffer):
                if name not in first:
                    first[name] = buffer.detach().clone()
                elif first[name].shape == buffer.shape and not torch.equal(first[name], buffer):
                    buffer.data.copy_(first[name])

    def before_call(self, call: Call) -> None:
        """The count of visits lets the calls of a loop differ, as one that draws until a number fits needs."""
        if (at := call.site.instruction) not in self._texts:
            self._texts[at] = ast.unparse(node) if (node := node_of(at)) else ""
        key = self.stack(), call.name
        self._visits[key] += 1
        seed = zlib.crc32(f"{self._texts[at]} {call.name} {self._visits[key]}".encode(errors="replace"))
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)

    def after_backward(self, backward: Backward) -> None:
        self._visits.clear()
