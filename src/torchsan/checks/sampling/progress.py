"""Decides when a window has seen enough. It counts steps, since one may take a millisecond or a minute."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from time import perf_counter

from torch import Tensor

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
LONGEST_CALL, LONGEST_LARGE_CALL = 0.005, 0.0002
"""The most seconds that one call takes from the allowance. Watching adds little to a wait, or to a large operator."""
LARGE = 2**14
"""How many elements the result of such an operator has."""
START_ALLOWANCE = 1.0
START_ALLOWANCE_WITH_AN_OPTIMIZER = 5.0
"""Some kinds need to see a model made and then stepped, which no later window can."""


class Progress(Listener):
    """Listens to one window until it has had some steps, or some calls where nothing trains, and then says so.

    It says so too, with `is_cut_short`, when the calls have used up an allowance of seconds. The start has its own.
    """

    def __init__(
        self,
        window: Session,
        on_first_call: Callable[[], object],
        on_enough: Callable[[], object],
        *,
        allowance: float | None,
        expects_training: bool,
    ) -> None:
        self._window, self._allowance = window, allowance
        self._on_first_call, self._on_enough = on_first_call, on_enough
        self._calls_left = inf if expects_training else CALLS_WITHOUT_TRAINING
        self._passes = self._steps = 0
        self._spent, self._last_call = 0.0, perf_counter()
        self._has_had_a_call = self._follows_backward = self._is_done = self.is_cut_short = False

    def after_any_call(self, call: Call) -> None:
        if not self._has_had_a_call:
            self._has_had_a_call = True
            self._on_first_call()
        earlier, self._last_call = self._last_call, perf_counter()
        is_large = isinstance(call.result, Tensor) and call.result.numel() >= LARGE
        self._spent += min(self._last_call - earlier, LONGEST_LARGE_CALL if is_large else LONGEST_CALL)
        self._calls_left -= 1
        self.is_cut_short = self._spent > (self._allowance or _start_allowance())
        if self.is_cut_short or self._calls_left <= 0:
            self._finish()

    def count_backward(self) -> None:
        self._passes += 1
        self._calls_left, self._follows_backward = inf, True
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


def _start_allowance() -> float:
    return START_ALLOWANCE_WITH_AN_OPTIMIZER if between_windows.optimizers else START_ALLOWANCE
