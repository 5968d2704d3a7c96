"""Remembers which call in the training code led to each use of weights, during the first steps of a program."""

from typing import NamedTuple

import torch

from torchsan.checks.base import Check, Reporter
from torchsan.operators import out_of_place_names
from torchsan.trace.context import calls_around_modules
from torchsan.trace.events import Backward, Call
from torchsan.trace.nodes import next_node_number, node_number
from torchsan.trace.private import running_node
from torchsan.trace.sites import CallSite, Instruction, frames, user_stack

MOST_BACKWARDS, MOST_CALLS = 16, 20_000
# The table cannot say what these save, since they take their operands in lists or compose other operators.
COMPOSITES = frozenset({"einsum", "gru", "gru_cell", "lstm", "lstm_cell", "rnn_relu", "rnn_tanh"})


class _Use(NamedTuple):
    """One call that may have saved weights."""

    at: Instruction
    next_node: int
    """A number above those of the nodes that it made."""
    callers: list[Instruction]


class ForwardCalls(Check):
    """Keeps the callers of each operator that saves one operand for the gradient of another. It reports nothing.

    That takes a walk up the stack, which is too slow for every step. A wrong order of steps nearly always shows in the
    first few, so this stops by itself after `MOST_BACKWARDS` backward passes or `MOST_CALLS` calls.
    """

    after_call_names = COMPOSITES | out_of_place_names(
        lambda row: any(each.what not in (each.when, "result") for each in (*row.saves, *row.may_save))
    )

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._uses: list[_Use] = []
        self._calls = self._backwards = 0

    def after_call(self, call: Call) -> None:
        if torch.is_grad_enabled():
            self._uses.append(_Use(call.site.instruction, next_node_number(), calls_around_modules(frames())))
        self._calls += 1
        if self._calls >= MOST_CALLS:
            self.stop()

    def after_backward(self, backward: Backward) -> None:
        if backward.is_outermost:
            self._backwards += 1
        if self._backwards >= MOST_BACKWARDS:
            self.stop()

    def behind(self, saved_at: CallSite) -> Instruction | None:
        """The call that led to this save, unless that is the saving line itself. Ask while the saving node runs."""
        if (node := running_node()) is None:
            return None
        number, at = node_number(node), saved_at.instruction
        use = next((each for each in self._uses if each.next_node > number and each.at == at), None)
        call = next((each for each in use.callers if each != at), None) if use else None
        return None if call in user_stack() else call  # one that also runs the backward says nothing
