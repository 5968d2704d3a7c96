"""One backward pass whose graph is older than a step, with the places in the source that have a part in it."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from torchsan.fix.draft import line_at
from torchsan.fix.plan import FixContext, NoEdit
from torchsan.kinds.stale_weights.cures.helpers import Helper, helper_of
from torchsan.kinds.stale_weights.cures.moving import common_block, compounds_around, lifted
from torchsan.kinds.stale_weights.cures.training_log import Stack, TrainingLog
from torchsan.syntax.code import Change
from torchsan.syntax.nodes import LOOPS, is_within, scope_of, start_of, statement_of

CARRIED = (
    "the graph comes from an earlier round of the loop, so no order of steps cures it; "
    "`.detach()` what carries it over, such as a hidden state"
)


class Rewrite(NamedTuple):
    """One stage of a cure."""

    changes: list[Change]
    only_prepares: bool = False
    """Whether it leaves the order of things as it is, and brings them to where the next stage can change that."""
    notes: tuple[str, ...] = ()


class Meeting(NamedTuple):
    """The function from which both a step and the later backward are reached."""

    depth: int
    """Its position in both stacks."""
    step: Any
    backward: Any
    """Its calls that lead to each."""
    loop: Any
    """The loop, if the step belongs to an earlier round of one."""


def shared_depth(first: Stack, second: Stack) -> int:
    """The position of the function in which two stacks part."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)) - 1)


class StalePass:
    """The pass at `position` in the log of the context's run."""

    def __init__(self, context: FixContext, position: int) -> None:
        self.context, self.log = context, context.run.evidence(TrainingLog)
        self.position, self.record = position, self.log.passes[position]
        self.stack, self.owners = self.record.stack, self.log.owners[position]
        self.last_step = self.log.steps[self.record.stale_steps[-1]].stack
        self._nodes: dict[object, Any] = {}

    def node(self, stack: Stack, depth: int) -> Any:
        if (location := stack[depth]) not in self._nodes:
            if (found := self.context.at(location)) is None:
                raise NoEdit(f"the source at {self.context.place(location)} cannot be edited")
            self._nodes[location] = found[1]
        return self._nodes[location]

    def nodes_under(self, callers: Stack, stacks: Iterable[Stack]) -> list[Any]:
        """The calls by which the function that `callers` lead to goes on to these stacks, in source order."""
        depth = len(callers)
        found = {self.node(each, depth) for each in set(stacks) if each[:depth] == callers and len(each) > depth}
        return sorted(found, key=start_of)

    def calls_in(self, callers: Stack) -> tuple[list[Any], list[Any]]:
        """One function's stale forward calls, and its calls that lead to a backward or a step."""
        forward = self.nodes_under(callers, self.record.stale_forward)
        fixed = self.nodes_under(
            callers, [each.stack for each in self.log.passes] + [each.stack for each in self.log.steps]
        )
        ours = self.nodes_under(callers, [self.stack])  # what is stale inside that call has a later stage
        return [each for each in forward if each not in ours], fixed

    def stacks_through(self, part: ast.AST, depth: int, stacks: Iterable[Stack]) -> list[Stack]:
        """Those that lead through this part of the function at that depth."""
        below = (each for each in stacks if each[:depth] == self.stack[:depth] and len(each) > depth)
        return [each for each in below if is_within(self.node(each, depth), part)]

    @cached_property
    def forward_of_others(self) -> frozenset[Stack]:
        """The calls that made the graphs of the losses whose steps came too early."""
        steppers = self.log.steppers(self.record)
        passes = (each for each, owners in zip(self.log.passes, self.log.owners, strict=True) if owners & steppers)
        return frozenset().union(*(each.forward for each in passes))

    def runs_weights_for_both(self, part: ast.AST, depth: int) -> bool:
        """Whether this code uses the same weights once for the later loss, and once more for another."""

        def read_by(stacks: Iterable[Stack]) -> set[int]:
            return set().union(*(self.log.readers.get(each, ()) for each in self.stacks_through(part, depth, stacks)))

        return bool(read_by(self.record.stale_forward) & read_by(self.forward_of_others - self.record.forward))

    def helpers_in(self, statement: ast.AST, depth: int) -> list[tuple[Stack, Helper]]:
        """The helpers that the stale calls of a statement at that depth run, each with the stack that leads into it."""
        found = {}
        for stack in self.stacks_through(statement, depth, self.record.stale_forward):
            if helper := self.helper(stack, depth):
                found[stack[: depth + 1]] = helper
        return sorted(found.items(), key=lambda pair: start_of(pair[1].call))

    def helper(self, stack: Stack, depth: int) -> Helper | None:
        """What the call at that depth runs, if that is a plain function of the user's."""
        return helper_of(self.node(stack, depth), self.node(stack, depth + 1)) if depth + 1 < len(stack) else None

    def meeting(self, step: Stack) -> Meeting:
        parting = shared_depth(step, self.stack)
        for depth in range(parting, -1, -1):
            if line_at(self.stack[depth]).path not in self.context.run.loaded:  # it has only started the program
                break
            first, second = self.node(step, depth), self.node(self.stack, depth)
            if scope_of(first) is not scope_of(second):
                raise NoEdit("the step and the backward call lie in functions that a library calls in turn")
            if statement_of(first) is not statement_of(second):
                block = common_block([first, second])
                if start_of(lifted(first, block)) < start_of(lifted(second, block)):
                    return Meeting(depth, first, second, None)
            loops = [each for each in compounds_around(second) if isinstance(each, LOOPS) and is_within(first, each)]
            if loops:
                return Meeting(depth, first, second, loops[-1])
        raise NoEdit(CARRIED)


def holds_any(statement: ast.AST, nodes: Iterable[ast.AST]) -> bool:
    return any(is_within(each, statement) for each in nodes)
