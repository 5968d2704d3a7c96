"""Remembers which call in the training code led to each use of weights, during the first steps of each loop."""

from typing import NamedTuple

import torch

from torchsan.checks.base import Check, Reporter
from torchsan.operators import out_of_place_names
from torchsan.trace import situations
from torchsan.trace.context import calls_around_modules
from torchsan.trace.events import Backward, Call
from torchsan.trace.listeners import Interest
from torchsan.trace.nodes import Node, next_node_number, node_number
from torchsan.trace.sites import CallSite, Instruction, frames, user_stack

MOST_BACKWARDS, MOST_CALLS, MOST_SITES = 16, 20_000, 4096
# The table cannot say what these save, since they take their operands in lists or compose other operators.
COMPOSITES = frozenset({"einsum", "gru", "gru_cell", "lstm", "lstm_cell", "rnn_relu", "rnn_tanh"})


class _Use(NamedTuple):
    """One call that may have saved weights."""

    at: Instruction
    first_node: int
    """No node that it made has a lower number."""
    next_node: int
    """A number above those of the nodes that it made."""
    callers: list[Instruction]


class ForwardCalls(Check):
    """Keeps the callers of each operator that saves one operand for the gradient of another. It reports nothing.

    That takes a walk up the stack, which is too slow for every step. A wrong order of steps nearly always shows in the
    first few of a loop. So it records from each line's first use, for `MOST_BACKWARDS` passes or `MOST_CALLS` calls.
    """

    after_call_names = COMPOSITES | out_of_place_names(
        lambda row: any(each.what not in (each.when, "result") for each in (*row.saves, *row.may_save))
    )

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._uses: list[_Use] = []
        self._since: dict[Instruction, int] = {}
        """For each line that has run, the number of the first node since which all its calls are recorded."""
        self._calls = self._backwards = 0
        self._is_recording = True

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if site.instruction not in self._since and len(self._since) < MOST_SITES:
            self._record(True)
            self._since[site.instruction] = self._backwards = 0
        return Interest(0, situations.NEW_NODES) if self._is_recording else None

    def after_call(self, call: Call) -> None:
        if torch.is_grad_enabled() and (at := call.site.instruction) in self._since:
            self._uses.append(_Use(at, self._since[at], next_node_number(), calls_around_modules(frames())))
        self._calls += 1
        if self._calls >= MOST_CALLS:
            self._record(False)

    def after_backward(self, backward: Backward) -> None:
        if self._is_recording and backward.is_outermost:
            self._backwards += 1
            self._record(self._backwards < MOST_BACKWARDS)

    def _record(self, is_on: bool) -> None:
        if is_on != self._is_recording:
            self._is_recording, self._calls = is_on, 0
            self._uses = [] if is_on else self._uses
            self._since = dict.fromkeys(self._since, next_node_number())
            self.reconsider_sites()

    def behind(self, node: Node, saved_at: CallSite) -> Instruction | None:
        """The call that led to this node's save, unless that is the saving line itself."""
        number, at = node_number(node), saved_at.instruction
        use = next((each for each in self._uses if each.first_node <= number < each.next_node and each.at == at), None)
        call = next((each for each in use.callers if each != at), None) if use else None
        return None if call in user_stack() else call  # one that also runs the backward says nothing
