"""The one answer to "is this read later?", from the control flow of a function."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchsan.syntax.nodes import (
    COMPREHENSIONS,
    FUNCTIONS,
    ancestors,
    is_within,
    other_cells_of,
    parent_of,
    start_of,
    statement_of,
)
from torchsan.syntax.scopes import Variable, evaluated_in, variable_of


def later_reads(name: str, node: ast.AST) -> list[ast.Name]:
    """The reads that may see what the variable `name` holds once `node`, and its statement, have run.

    No read that can happen is left out, short of `eval`, `locals()` and imports by other files. Conditions are not
    evaluated: either branch may be taken, any statement may raise, and any `with` may swallow the error.

    - A read is left out if each path to it binds the variable anew. `x += 1` reads `x`, and does not bind it anew.
    - The reads in the rest of the node's statement are included; those inside the node only if it can run again.
    - A read in a closure or a generator expression is always included, since that may run at any time. So is each
      read of a variable that the node's function does not own, such as a global one.
    - A notebook's cells run in any order, and again. The reads in other cells come last; all else is in source order.
    """
    variable = variable_of(name, node)
    scope = variable.scope
    if isinstance(scope, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef) and not _is_deferred(node, scope):
        reads, is_left = _follow(variable, node, _flow_of(scope))
    elif isinstance(scope, COMPREHENSIONS):
        reads, is_left = [each for each in variable.reads if not is_within(each, node)], False
    else:
        reads, is_left = variable.reads, True
    cells = other_cells_of(node) if is_left and isinstance(scope, ast.Module) else ()
    return sorted(reads, key=start_of) + [each for cell in cells for each in variable_of(name, cell).reads]


def reaching_bindings(name: ast.Name) -> list[Any]:
    """The targets and the parameter that may have given the variable its value at this use, the nearest above first.

    `x += 1` is none of them. A binding in another function, of a global or a closure's variable, is always included.
    """
    variable = variable_of(name.id, name)
    scope = variable.scope
    bindings = [each for each in variable.bindings if not isinstance(parent_of(each), ast.AugAssign)]
    if isinstance(scope, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef) and not _is_deferred(name, scope):
        flow = _flow_of(scope)

        def reaches(binding: ast.AST) -> bool:
            if not isinstance(binding, ast.arg) and _is_deferred(binding, scope):
                return True
            first = flow.first if isinstance(binding, ast.arg) else flow.step_of(binding).next
            return flow.step_of(name) in _reached(variable, first, flow)

        bindings = list(filter(reaches, bindings))
    bindings.sort(key=start_of, reverse=True)
    return sorted(
        bindings, key=lambda each: start_of(each) > start_of(name) or statement_of(each) is statement_of(name)
    )


def _flow_of(scope: ast.AST) -> _Flow:
    flow: _Flow = vars(scope).get("flow") or vars(scope).setdefault("flow", _Flow(scope))
    return flow


def _reached(variable: Variable, first: list[_Step], flow: _Flow) -> set[_Step]:
    """The steps from these on, up to and including those that bind the variable anew."""
    binding = {flow.step_of(each) for each in variable.bindings if _surely_binds(each, variable.scope)}
    reached: set[_Step] = set()
    waiting = list(first)
    while waiting:
        if (step := waiting.pop()) not in reached:
            reached.add(step)
            waiting += step.on_error if step in binding else step.next + step.on_error
    return reached


def _follow(variable: Variable, node: ast.AST, flow: _Flow) -> tuple[list[ast.Name], bool]:
    """The reads that the value reaches, and whether it reaches the end of the scope."""
    start = flow.step_of(node)
    reached = _reached(variable, start.next + start.on_error, flow)

    def is_later(read: ast.Name) -> bool:
        if _is_deferred(read, variable.scope) or flow.step_of(read) in reached:
            return True
        is_repeated = any(isinstance(each, COMPREHENSIONS) for each in ancestors(node))
        return flow.step_of(read) is start and (is_repeated or not is_within(read, node))

    return list(filter(is_later, variable.reads)), flow.end in reached


def _is_deferred(node: ast.AST, scope: ast.AST) -> bool:
    """Whether the node lies in something of this scope that runs only when it is called or iterated."""
    while (node := evaluated_in(node)) is not scope:
        if isinstance(node, (*FUNCTIONS, ast.GeneratorExp)):
            return True
    return False


def _surely_binds(binding: ast.AST, scope: ast.AST) -> bool:
    parent = parent_of(binding)
    is_bare_annotation = isinstance(parent, ast.AnnAssign) and parent.value is None
    if is_bare_annotation or isinstance(parent, ast.AugAssign | ast.NamedExpr):
        return False
    return not isinstance(binding, ast.arg | ast.pattern | ast.ExceptHandler) and evaluated_in(binding) is scope


@dataclass(eq=False)
class _Step:
    """A simple statement, or one part of a compound statement's header, with the steps that can follow it."""

    next: list[_Step] = field(default_factory=list)
    on_error: list[_Step] = field(default_factory=list)


class _Jumps(NamedTuple):
    """Where each way of leaving a block early leads."""

    on_break: list[_Step]
    on_continue: list[_Step]
    on_return: list[_Step]
    on_error: list[_Step]


class _Flow:
    """The control flow graph of one function or module. It is built backwards, so each step knows what follows it."""

    def __init__(self, scope: Any) -> None:
        self._steps: dict[ast.AST, _Step] = {}
        self.end = _Step()
        self.first = self._block(scope.body, [self.end], _Jumps([], [], [self.end], [self.end]))
        if other_cells_of(scope) and isinstance(scope, ast.Module):
            self.end.next = self.first

    def step_of(self, node: ast.AST) -> _Step:
        return next(self._steps[each] for each in (node, *ancestors(node)) if each in self._steps)

    def _step(self, node: ast.AST, after: list[_Step], jumps: _Jumps) -> list[_Step]:
        step = self._steps[node] = _Step(after, jumps.on_error)
        return [step]

    def _block(self, statements: list[ast.stmt], after: list[_Step], jumps: _Jumps) -> list[_Step]:
        for statement in reversed(statements):
            after = self._statement(statement, after, jumps)
        return after

    def _statement(self, node: ast.stmt, after: list[_Step], jumps: _Jumps) -> list[_Step]:
        """Its first step. A compound statement's own step stands for the part of its header that runs first."""
        match node:
            case ast.If():
                after = self._block(node.body, after, jumps) + self._block(node.orelse, after, jumps)
            case ast.While() | ast.For() | ast.AsyncFor():
                return self._loop(node, after, jumps)
            case ast.With() | ast.AsyncWith():
                inside = jumps._replace(on_error=jumps.on_error + after)
                after = self._block(node.body, after, inside)
                for item in reversed(node.items):
                    after = self._step(item, after, inside)
            case ast.Try() | ast.TryStar():
                after = self._try(node, after, jumps)
            case ast.Match():
                unmatched = after
                for case in reversed(node.cases):
                    unmatched = self._step(case, self._block(case.body, after, jumps) + unmatched, jumps)
                after = unmatched
            case ast.Break():
                after = jumps.on_break
            case ast.Continue():
                after = jumps.on_continue
            case ast.Return():
                after = jumps.on_return
            case ast.Raise():
                after = []
        return self._step(node, after, jumps)

    def _loop(self, loop: Any, after: list[_Step], jumps: _Jumps) -> list[_Step]:
        head = _Step([], jumps.on_error)
        body = self._block(loop.body, [head], jumps._replace(on_break=after, on_continue=[head]))
        done = self._block(loop.orelse, after, jumps)
        if isinstance(loop, ast.While):
            is_endless = isinstance(loop.test, ast.Constant) and bool(loop.test.value)
            head.next = self._step(loop, body if is_endless else body + done, jumps)
            return [head]
        head.next = self._step(loop.target, body, jumps) + done
        return self._step(loop, [head], jumps)

    def _try(self, node: Any, after: list[_Step], jumps: _Jumps) -> list[_Step]:
        if node.finalbody:  # it runs on each way out, and then goes on along any of them
            after = self._block(node.finalbody, after + [step for way in jumps for step in way], jumps)
            jumps = _Jumps(after, after, after, after)
        caught: list[_Step] = []
        for handler in reversed(node.handlers):
            handled = after + caught if isinstance(node, ast.TryStar) else after
            caught = self._step(handler, self._block(handler.body, handled, jumps) + caught, jumps)
        inside = jumps._replace(on_error=caught + jumps.on_error)
        return self._block(node.body, self._block(node.orelse, after, jumps), inside)
