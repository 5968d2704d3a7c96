"""Decides when a window has seen enough. It counts work, since a step may take a millisecond or a minute."""

from __future__ import annotations

from collections.abc import Callable

from torchsan.trace import faults
from torchsan.trace.events import Call, Step
from torchsan.trace.listeners import Listener

STEPS = 12
"""Some checks need several whole steps, and a window's first is seldom whole."""
MOST_BACKWARD_PASSES = 512
"""How long an optimizer that accumulates over many batches is waited for."""
CALLS_WITHOUT_TRAINING = 1_000
MOST_CALLS = 30_000
"""How long a backward pass is waited for, at the start and where the program has just been training."""


class Progress(Listener):
    """Listens to one window until it has had some steps, or many calls with no backward pass, and then says so."""

    after_call_names = frozenset({"Optimizer.add_param_group"})

    def __init__(self, on_enough: Callable[[], object], *, expects_training: bool, has_optimizer: bool) -> None:
        self._on_enough = on_enough
        self.has_optimizer = has_optimizer
        self._calls_left = MOST_CALLS if expects_training else CALLS_WITHOUT_TRAINING
        self._passes = self._steps = 0
        self._follows_backward = self._is_done = False

    def after_any_call(self, call: Call) -> None:
        self._calls_left -= 1
        if self._calls_left <= 0:
            self._finish()

    def after_call(self, call: Call) -> None:
        self.has_optimizer = True

    def count_backward(self) -> None:
        self._passes += 1
        self._calls_left, self._follows_backward = MOST_CALLS, True
        if self._passes >= (MOST_BACKWARD_PASSES if self.has_optimizer else STEPS):
            self._finish()

    def after_step(self, step: Step) -> None:
        self._steps += self._follows_backward  # several optimizers may share a step
        self.has_optimizer, self._follows_backward = True, False
        if self._steps >= STEPS:
            self._finish()

    def on_fault(self, error: Exception) -> None:
        faults.report(error)
        self.unsubscribe()

    def _finish(self) -> None:
        if not self._is_done:
            self._is_done = True
            self.unsubscribe()
            self._on_enough()
