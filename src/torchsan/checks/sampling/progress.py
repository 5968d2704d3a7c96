"""Decides when a window has seen enough. It counts work, since a step may take a millisecond or a minute."""

from __future__ import annotations

from collections.abc import Callable

from torchsan.checks.session import Session
from torchsan.trace import between_windows, faults
from torchsan.trace.events import Call, Step
from torchsan.trace.listeners import Listener

STEPS = 12
"""Some checks need several whole steps, and a window's first is seldom whole."""
MOST_STEPS = 64
"""For a check that asks for more."""
MOST_BACKWARD_PASSES = 512
"""How long an optimizer that accumulates over many batches is waited for."""
CALLS_WITHOUT_TRAINING = 1_000
MOST_CALLS = 30_000
"""How long a backward pass is waited for, at the start and where the program has just been training."""


class Progress(Listener):
    """Listens to one window until it has had some steps, or many calls with no backward pass, and then says so."""

    def __init__(self, window: Session, on_enough: Callable[[], object], *, expects_training: bool) -> None:
        self._window, self._on_enough = window, on_enough
        self._calls_left = MOST_CALLS if expects_training else CALLS_WITHOUT_TRAINING
        self._passes = self._steps = 0
        self._follows_backward = self._is_done = False

    def after_any_call(self, call: Call) -> None:
        self._calls_left -= 1
        if self._calls_left <= 0:
            self._finish()

    def count_backward(self) -> None:
        self._passes += 1
        self._calls_left, self._follows_backward = MOST_CALLS, True
        if self._passes >= MOST_BACKWARD_PASSES or (not between_windows.optimizers and self._are_enough(self._passes)):
            self._finish()

    def after_step(self, step: Step) -> None:
        self._steps += self._follows_backward  # several optimizers may share a step
        self._follows_backward = False
        if self._are_enough(self._steps):
            self._finish()

    def _are_enough(self, steps: int) -> bool:
        return steps >= MOST_STEPS or (steps >= STEPS and not self._window.wants_more_steps())

    def on_fault(self, error: Exception) -> None:
        faults.report(error)
        self.unsubscribe()

    def _finish(self) -> None:
        if not self._is_done:
            self._is_done = True
            self.unsubscribe()
            self._on_enough()
