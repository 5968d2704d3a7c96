"""Which reads each point of a function leads to, and which bindings lead to it: the two classic data-flow problems.

A set of reads or bindings is an integer with one bit for each, in source order. So one pass over the control flow
serves many variables, and each question after that is a look-up.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from torchsan.syntax.caching import cached
from torchsan.syntax.control_flow import ControlFlow, Step
from torchsan.syntax.nodes import FUNCTIONS, parent_of
from torchsan.syntax.scopes import Variable, evaluated_in, variables_owned_by

_BATCH_BITS = 4096  # with all variables at once, a long file would keep a bit for each read at each statement

Bits = defaultdict[Step, int]


def reads_of(variable: Variable) -> Sequence[ast.Name]:
    """What the bits of a set of reads stand for. One further bit stands for the end of the scope."""
    return variable.reads_that(bool).in_source_order


def bindings_of(variable: Variable) -> Sequence[Any]:
    """What the bits of a set of bindings stand for."""
    return variable.bindings_that(binds_anew).in_source_order


def binds_anew(binding: ast.AST) -> bool:
    return not isinstance(parent_of(binding), ast.AugAssign)


def is_deferred(node: ast.AST, scope: ast.AST) -> bool:
    """Whether the node lies in something of this scope that runs only when it is called or iterated."""
    while (node := evaluated_in(node)) is not scope:
        if isinstance(node, (*FUNCTIONS, ast.GeneratorExp)):
            return True
    return False


def reads_after(variable: Variable, node: ast.AST) -> int:
    """The reads that the variable's value may reach once the node's step is over, and all deferred ones."""
    batch, step = _batch_of(variable), _flow_of(variable.scope).step_of(node)
    live, bits = batch.live, 0
    for following in (*step.next, *step.on_error):
        bits |= live[following]
    return batch.part_of(variable, bits | batch.deferred(reads_of))


def reads_beside(variable: Variable, node: ast.AST) -> int:
    """The reads in the node's own step."""
    batch = _batch_of(variable)
    return batch.part_of(variable, batch.by_step(reads_of)[_flow_of(variable.scope).step_of(node)])


def bindings_at(variable: Variable, node: ast.AST) -> int:
    """The bindings whose value the variable may hold as the node's step begins, and all deferred ones."""
    batch = _batch_of(variable)
    return batch.part_of(variable, batch.bound[_flow_of(variable.scope).step_of(node)] | batch.deferred(bindings_of))


@cached
def _flow_of(scope: ast.AST) -> ControlFlow:
    return ControlFlow(scope)


def _batch_of(variable: Variable) -> _Batch:
    batches = _batches_of(variable.scope)
    if variable not in batches:  # a name that the file does not mention
        batches[variable] = _Batch(variable.scope)
        batches[variable].add(variable)
    return batches[variable]


@cached
def _batches_of(scope: ast.AST) -> dict[Variable, _Batch]:
    batches, batch = {}, _Batch(scope)
    for variable in variables_owned_by(scope):
        if batch.width > _BATCH_BITS:
            batch = _Batch(scope)
        batch.add(variable)
        batches[variable] = batch
    return batches


class _Batch:
    """Variables of one scope that are solved together. Each has a range of bits of its own."""

    def __init__(self, scope: ast.AST) -> None:
        self._scope, self._flow, self.width = scope, _flow_of(scope), 0
        self._ranges: dict[Variable, tuple[int, int]] = {}  # the first bit, and a mask of all

    def add(self, variable: Variable) -> None:
        count = max(len(variable.reads) + 1, len(variable.bindings))
        self._ranges[variable] = self.width, ((1 << count) - 1) << self.width
        self.width += count

    def part_of(self, variable: Variable, bits: int) -> int:
        first, mask = self._ranges[variable]
        return (bits & mask) >> first

    def by_step(self, nodes_of: Callable[[Variable], Sequence[Any]]) -> Bits:
        return self._placed(nodes_of)[0]

    def deferred(self, nodes_of: Callable[[Variable], Sequence[Any]]) -> int:
        return self._placed(nodes_of)[1]

    @cached
    def _placed(self, nodes_of: Callable[[Variable], Sequence[Any]]) -> tuple[Bits, int, int]:
        """The bits of the nodes in each step, of those that are deferred, and of the parameters."""
        by_step, deferred, parameters = Bits(int), 0, 0
        for variable, (first, _) in self._ranges.items():
            for at, node in enumerate(nodes_of(variable), first):
                if isinstance(node, ast.arg):
                    parameters |= 1 << at
                elif is_deferred(node, self._scope):
                    deferred |= 1 << at
                else:
                    by_step[self._flow.step_of(node)] |= 1 << at
        return by_step, deferred, parameters

    @cached_property
    def _rebound(self) -> Bits:
        """All bits of the variables that each step binds anew, unless it raises."""
        masks = Bits(int)
        for variable, (_, mask) in self._ranges.items():
            for binding in variable.bindings:
                if _surely_binds(binding, self._scope):
                    masks[self._flow.step_of(binding)] |= mask
        return masks

    @cached_property
    def live(self) -> Bits:
        """For each step, the reads that the values at its start may reach."""
        live, rebound, is_settled = self.by_step(reads_of).copy(), self._rebound, False
        live[self._flow.end] = sum(1 << (first + len(each.reads)) for each, (first, _) in self._ranges.items())
        while not is_settled:  # one more pass for each level of loops
            is_settled = True
            for step in self._flow.steps:
                bits = live[step]
                for following in step.next:
                    bits |= live[following] & ~rebound[step]
                for following in step.on_error:
                    bits |= live[following]
                if bits != live[step]:
                    live[step], is_settled = bits, False
        return live

    @cached_property
    def bound(self) -> Bits:
        """For each step, the bindings whose values may last until its start."""
        (made, _, parameters), rebound, is_settled = self._placed(bindings_of), self._rebound, False
        bound = Bits(int, dict.fromkeys(self._flow.first, parameters))
        while not is_settled:
            is_settled = True
            for step in reversed(self._flow.steps):
                before = bound[step]
                for steps, bits in (step.next, before & ~rebound[step] | made[step]), (step.on_error, before):
                    for following in steps:
                        if bits & ~bound[following]:
                            bound[following] |= bits
                            is_settled = False
        return bound


def _surely_binds(binding: ast.AST, scope: ast.AST) -> bool:
    parent = parent_of(binding)
    is_bare_annotation = isinstance(parent, ast.AnnAssign) and parent.value is None
    if is_bare_annotation or isinstance(parent, ast.AugAssign | ast.NamedExpr):
        return False
    return not isinstance(binding, ast.arg | ast.pattern | ast.ExceptHandler) and evaluated_in(binding) is scope
