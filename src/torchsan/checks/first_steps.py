"""Decides which backward calls and steps are among the first of their loop, and so are worth a close look."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from torchsan.trace.sites import Instruction

FIRST_STEPS = 6
"""How often each backward call, and each optimizer's step at each line, is studied."""
_OPTIMIZERS_AT_A_LINE = 8
"""Where a line gets ever new optimizers, those after this are studied only if their number is a power of two."""
_WAIT_FOR_A_FIRST_STEP = 16
_WAIT_FOR_A_NEXT_STEP = 256
"""Both count backward calls. A loop may accumulate many batches, or have no optimizer at all."""
_WAIT_FOR_A_RARE_CALL = 12
"""This counts steps. A call that comes back later than that is studied then."""


class FirstSteps:
    """A study begins when something new runs, and ends at a step, once all that is new has run a few times."""

    def __init__(self) -> None:
        self.is_studying = False
        self._backward_counts: Counter[Instruction] = Counter()
        self._optimizers_at: Counter[Instruction] = Counter()
        self._awaited: set[Hashable] = set()
        self._backwards_left = self._steps_left = 0
        self._follows_backward = False

    def before_backward(self, line: Instruction) -> None:
        self._follows_backward = True
        if (count := self._backward_counts[line] + 1) <= FIRST_STEPS:
            self._backward_counts[line] = count
            self._await(line, count, _WAIT_FOR_A_FIRST_STEP)
        elif self.is_studying:
            self._backwards_left -= 1
            if self._backwards_left <= 0:
                self._end()

    def before_step(self, line: Instruction, counts: Counter[Instruction]) -> None:
        """`counts` has the steps of one optimizer so far, up to `FIRST_STEPS`."""
        count = counts[line]
        if not count:
            self._optimizers_at[line] += 1
            number = self._optimizers_at[line]
            if number > _OPTIMIZERS_AT_A_LINE and number.bit_count() > 1:
                count = counts[line] = FIRST_STEPS
        if count < FIRST_STEPS:
            counts[line] = count + 1
            self._await((id(counts), line), count + 1, _WAIT_FOR_A_NEXT_STEP)
        elif self._follows_backward:
            self._steps_left -= 1
        self._follows_backward = False

    def after_step(self) -> None:
        if self.is_studying and (not self._awaited or self._steps_left <= 0):
            self._end()

    def _await(self, key: Hashable, count: int, backwards: int) -> None:
        self.is_studying = True
        self._backwards_left, self._steps_left = max(self._backwards_left, backwards), _WAIT_FOR_A_RARE_CALL
        if count < FIRST_STEPS:
            self._awaited.add(key)
        else:
            self._awaited.discard(key)

    def _end(self) -> None:
        self.is_studying, self._backwards_left = False, 0
        self._awaited.clear()
