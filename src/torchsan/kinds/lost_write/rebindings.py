"""Assignments that give an argument or a loop variable a new tensor which nothing reads, and their cure."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torchsan.kinds.lost_write import Facts
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import nodes_with, uses_of, variable_name
from torchsan.syntax.liveness import find_later_reads, is_read_later
from torchsan.syntax.nodes import (
    is_within,
    keyword_of,
    loops_around,
    names_in,
    parent_of,
    scope_of,
    statement_of,
)
from torchsan.syntax.purposes import Purpose, gives_result, is_in_test, purpose_of
from torchsan.syntax.rewrites import Rewrite, under_no_grad
from torchsan.syntax.scopes import variable_of

_INTROSPECTING = frozenset({"locals", "globals", "vars", "eval", "exec"})
_COMPOUND = ast.If, ast.For, ast.With


@dataclass
class Rebinding:
    """`name = value`, after which no line reads the name."""

    statement: ast.Assign
    name: str
    block: Any
    """The loop whose variable it is, or else the function whose argument it is."""

    @property
    def is_in_loop(self) -> bool:
        return isinstance(self.block, ast.For)

    @property
    def label(self) -> str:
        return f"nothing reads `{self.name}` afterwards"

    @property
    def is_in_function_with_result(self) -> bool:
        return not self.is_in_loop and gives_result(self.block)

    @cached_property
    def is_all_that_happens(self) -> bool:
        """Whether the block can have no effect as it is written, so that the assignment is no mere leftover."""
        statements = (each for part in self.block.body for each in ast.walk(part) if isinstance(each, ast.stmt))
        return all(_has_no_effect(each, self.block) for each in statements)

    def may_be_meant(self, *, is_weight: bool) -> bool:
        """Whether it deserves only a hint: it may be a leftover, a name that is used again, or a test of a call."""
        if purpose_of(self.statement) is Purpose.UNCLEAR or is_in_test(self.statement):
            return True
        if is_weight or self.is_all_that_happens:
            return False
        return self.is_in_loop or self.is_in_function_with_result or self.name not in names_in(self.statement.value)

    def cure(self, facts: Facts) -> Rewrite:
        """`name.copy_(value)`. There is none where the new values may be meant to keep their graph."""
        code, statement = code_of(self.statement), self.statement
        is_differentiated = bool(nodes_with(scope_of(statement), _may_create_graph))
        unrecorded = under_no_grad(code, statement) if facts["is_parameter"] else []
        is_possible = facts["can_write_back"] and not is_differentiated and (unrecorded or not facts["is_parameter"])
        return Rewrite("write into the tensor", unrecorded + self._written_in_place() if is_possible else [])

    def help(self, facts: Facts, *, is_hint: bool) -> list[str]:
        code, rewrite = code_of(self.statement), self.cure(facts)
        if rewrite.changes:
            cure = help_line(*rewrite, code, self.statement)
        elif self.is_in_loop:
            cure = f"store the new tensor where the loop took `{self.name}` from, or collect the new ones in a list"
        else:
            cure = "return the new tensor, and let the caller keep it"
        unnamed = code.replace(self.statement.targets[0], "_")
        intent = help_line("if the tensor is meant to stay as it is, say so", unnamed, code, self.statement)
        return [intent, cure] if is_hint else [cure]

    def _written_in_place(self) -> list[Change]:
        code, statement = code_of(self.statement), self.statement
        value, (_, end) = statement.value, code.source.span(statement)
        start = code.source.span(statement.targets[0])[1]
        is_zeros = isinstance(value, ast.Call) and qualified_name(value.func) == "torch.zeros_like"
        if is_zeros and statement.lineno == statement.end_lineno:
            return code.splice(start, end, ".zero_()")
        rest = code.source.text[start:end].partition("=")[2].lstrip(" ")
        return code.splice(start, end - len(rest), ".copy_(") + code.splice(end, end, ")")


def rebinding_by(statement: ast.AST | None) -> Rebinding | None:
    """None unless the statement rebinds an argument or a loop variable in vain."""
    if not isinstance(statement, ast.Assign) or len(statement.targets) > 1:
        return None
    target, scope = statement.targets[0], scope_of(statement)
    if not isinstance(target, ast.Name) or target.id == "_":
        return None
    name, variable = target.id, variable_of(target.id, statement)
    loops = (each for each in loops_around(statement) if isinstance(each, ast.For) and uses_of(name, each.target))
    block = next(loops, scope if variable.is_argument else None)
    if block is None or variable.scope is not scope or is_read_later(name, statement, _does_more_than_set):
        return None
    if purpose_of(statement) in (Purpose.TIME, Purpose.ERROR) or any(
        nodes_with(scope, variable_name, each) for each in _INTROSPECTING
    ):
        return None
    return Rebinding(statement, name, block)


def _may_create_graph(node: ast.AST) -> bool:
    return keyword_of(node, "create_graph") is not None


def _does_more_than_set(use: ast.Name) -> bool:
    return not _sets_attribute(use)


def _sets_attribute(use: ast.Name) -> bool:
    """As `p.grad = None` and `p.requires_grad_()` do, which read no values."""
    attribute, statement = parent_of(use), statement_of(use)
    if not isinstance(attribute, ast.Attribute):
        return False
    if isinstance(statement, ast.Expr):
        return attribute.attr == "requires_grad_" and statement.value is parent_of(attribute)
    return isinstance(statement, ast.Assign) and isinstance(attribute.ctx, ast.Store)


def _has_no_effect(statement: ast.stmt, block: ast.AST) -> bool:
    """Whether it only steers, or assigns to variables that nothing outside the block reads."""
    if isinstance(statement, ast.Assign):
        targets = [each for target in statement.targets for each in getattr(target, "elts", [target])]
        if not all(isinstance(each, ast.Name) for each in targets):
            return False
        return all(is_within(read, block) for each in targets for read in find_later_reads(each.id, statement))
    if isinstance(statement, ast.Expr | ast.Return):
        return statement.value is None or isinstance(statement.value, ast.Constant)
    return isinstance(statement, (*_COMPOUND, ast.Continue, ast.Break, ast.Pass, ast.Assert, ast.Raise))
