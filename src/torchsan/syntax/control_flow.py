"""Which statement can follow which, in one function or module."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchsan.syntax.nodes import ancestors, notebook_of


@dataclass(eq=False)
class Step:
    """A simple statement, or one part of a compound statement's header, with the steps that can follow it."""

    next: list[Step] = field(default_factory=list)
    on_error: list[Step] = field(default_factory=list)


class _Jumps(NamedTuple):
    """Where each way of leaving a block early leads."""

    on_break: list[Step]
    on_continue: list[Step]
    on_return: list[Step]
    on_error: list[Step]


class ControlFlow:
    """The control flow graph of one function or module. It is built backwards, so each step knows what follows it."""

    def __init__(self, scope: Any) -> None:
        self._steps: dict[ast.AST, Step] = {}
        self.end = Step()
        self.steps = [self.end]
        """All of them, roughly from the last to the first."""
        self.first = self._block(scope.body, [self.end], _Jumps([], [], [self.end], [self.end]))
        if notebook_of(scope) and isinstance(scope, ast.Module):
            self.end.next = self.first

    def step_of(self, node: ast.AST) -> Step:
        return next(self._steps[each] for each in (node, *ancestors(node)) if each in self._steps)

    def _step(self, node: ast.AST, after: list[Step], jumps: _Jumps) -> list[Step]:
        step = self._steps[node] = Step(after, jumps.on_error)
        self.steps.append(step)
        return [step]

    def _block(self, statements: list[ast.stmt], after: list[Step], jumps: _Jumps) -> list[Step]:
        for statement in reversed(statements):
            after = self._statement(statement, after, jumps)
        return after

    def _statement(self, node: ast.stmt, after: list[Step], jumps: _Jumps) -> list[Step]:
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

    def _loop(self, loop: Any, after: list[Step], jumps: _Jumps) -> list[Step]:
        head = Step([], jumps.on_error)
        body = self._block(loop.body, [head], jumps._replace(on_break=after, on_continue=[head]))
        done = self._block(loop.orelse, after, jumps)
        if isinstance(loop, ast.While):
            is_endless = isinstance(loop.test, ast.Constant) and bool(loop.test.value)
            head.next = self._step(loop, body if is_endless else body + done, jumps)
            self.steps.append(head)
            return [head]
        head.next = self._step(loop.target, body, jumps) + done
        self.steps.append(head)
        return self._step(loop, [head], jumps)

    def _try(self, node: Any, after: list[Step], jumps: _Jumps) -> list[Step]:
        if node.finalbody:  # it runs on each way out, and then goes on along any of them
            after = self._block(node.finalbody, after + [step for way in jumps for step in way], jumps)
            jumps = _Jumps(after, after, after, after)
        caught: list[Step] = []
        for handler in reversed(node.handlers):
            handled = after + caught if isinstance(node, ast.TryStar) else after
            caught = self._step(handler, self._block(handler.body, handled, jumps) + caught, jumps)
        inside = jumps._replace(on_error=caught + jumps.on_error)
        return self._block(node.body, self._block(node.orelse, after, jumps), inside)
