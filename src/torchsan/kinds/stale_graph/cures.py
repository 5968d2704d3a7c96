"""Finds the state that one round of training leaves to the next, and detaches it from the graph that was freed."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torchsan.kinds.stale_graph import Nesting
from torchsan.operators import Result, operator
from torchsan.syntax.caching import cached
from torchsan.syntax.code import Change, Code
from torchsan.syntax.index import holder_spelling, nodes_with
from torchsan.syntax.nodes import (
    block_of,
    callee_of,
    keyword_of,
    loops_around,
    parent_of,
    same,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import assigned_value, holders_of, operands_of
from torchsan.syntax.rewrites import Rewrite
from torchsan.syntax.scopes import variable_of
from torchsan.syntax.weights import is_trained


def stored_in(statements: Iterable[ast.AST]) -> list[ast.expr]:
    """The variables and attributes that these statements assign or write to, in order."""
    holders = [holders_of(each)[0] for each in sorted(_stores(statements), key=start_of)]
    return list({ast.unparse(each): each for each in holders}.values())


def _stores(statements: Iterable[ast.AST]) -> list[Any]:
    nodes = (each for statement in statements for each in ast.walk(statement))
    return [each for each in nodes if isinstance(getattr(each, "ctx", None), ast.Store) and holders_of(each)]


def _stores_to(holder: ast.expr, statements: Iterable[ast.AST]) -> list[Any]:
    return [each for each in _stores(statements) if same(holders_of(each)[0], holder)]


def mentions(holder: ast.expr, statements: Iterable[ast.AST]) -> list[Any]:
    return [each for statement in statements for each in ast.walk(statement) if same(each, holder)]


class _Body:
    """The body of a loop, with the mentions of each variable and attribute. One is made for all findings in it."""

    def __init__(self, statements: list[ast.stmt]) -> None:
        self.statements, self.stored = statements, stored_in(statements)
        self._mentions: dict[str | None, list[Any]] = {}
        self._stores: dict[str | None, list[Any]] = {}
        for each in (node for statement in statements for node in ast.walk(statement)):
            self._mentions.setdefault(holder_spelling(each), []).append(each)
        for each in _stores(statements):
            self._stores.setdefault(holder_spelling(holders_of(each)[0]), []).append(each)
        self.read_first = list(filter(self._is_read_first, self.stored))
        self.sums = {each for each in self.read_first if _is_sum(each, self.stores_to(each))}
        self.unused_sums = {each for each in self.sums if not self._has_other_users(each)}

    def stores_to(self, holder: ast.expr) -> list[Any]:
        return self._stores[holder_spelling(holder)]

    def _is_read_first(self, holder: ast.expr) -> bool:
        # A statement reads before it assigns.
        uses = self._mentions[holder_spelling(holder)]
        first = min(uses, key=lambda use: (start_of(statement_of(use)), _is_store(use)))
        return not _is_store(first) or isinstance(parent_of(first), ast.AugAssign)

    def _has_other_users(self, holder: ast.expr) -> bool:
        users = set(map(statement_of, self._mentions[holder_spelling(holder)]))
        return not users <= set(map(statement_of, self.stores_to(holder)))


def carried_by_loop(backward: ast.AST) -> list[ast.expr]:
    """What the loop around backward reads before it assigns to it. Plain sums are left out: they are no state."""
    holders = [each for each in _loop_body(backward).read_first if not _is_weight(each, backward)]
    return [each for each in holders if not _is_plain_sum(each, backward) and _can_assign(each, backward)]


def replaced_weights(backward: ast.AST) -> list[ast.expr]:
    """The trained leaves whose variables the loop gives to a result, as `z = z / z.norm()` does."""
    return [each for each in _loop_body(backward).read_first if _is_weight(each, backward)]


def _is_weight(holder: ast.expr, backward: ast.AST) -> bool:
    made = assigned_value(holder, loops_around(backward)[0])
    if made is None or not isinstance(holder, ast.Name) or not is_trained(holder):
        return False
    return callee_of(made) in ("Parameter", "requires_grad_") or keyword_of(made, "requires_grad") is not None


def summed_losses(backward: ast.AST) -> list[ast.expr]:
    """The terms of the loss that the loop only adds to. Whether they should start anew is for the author to say."""
    sums = [each for each in _loop_body(backward).read_first if each in _loop_body(backward).sums]
    return [each for each in sums if _is_term(each, backward)]


def calls_in_loop(backward: ast.AST) -> list[ast.Call]:
    return [each for statement in _loop_body(backward).statements for each in nodes_with(statement, type, ast.Call)]


def _loop_body(node: ast.AST) -> _Body:
    return next(map(_body_of, loops_around(node)), None) or _Body([])


@cached
def _body_of(loop: Any) -> _Body:
    return _Body(loop.body)


def _is_store(node: Any) -> bool:
    return isinstance(node.ctx, ast.Store)


def _can_assign(holder: ast.expr, near: ast.AST) -> bool:
    """An assignment to a global variable would make it local."""
    if not isinstance(holder, ast.Name):
        return True
    return bool(variable_of(holder.id, near).bindings_within(scope_of(near)))


def _is_sum(holder: ast.expr, stores: list[Any]) -> bool:
    """Whether all that changes it is `x += y` or `x = x + y`."""
    for statement in map(statement_of, stores):
        step = statement if isinstance(statement, ast.AugAssign) else getattr(statement, "value", None)
        if not isinstance(getattr(step, "op", None), ast.Add | ast.Sub):
            return False
        if len(mentions(holder, [step] if step else [])) != 1 or not _is_summand(holder, step):
            return False
    return True


def _is_summand(holder: ast.expr, node: Any) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _is_summand(holder, node.left) or _is_summand(holder, node.right)
    return same(node.target if isinstance(node, ast.AugAssign) else node, holder)


def _is_plain_sum(holder: ast.expr, backward: ast.AST) -> bool:
    """A sum is a state only if it is computed with, as a neuron's potential is, and not just logged or minimised."""
    body = _loop_body(backward)
    return holder in body.unused_sums or (holder in body.sums and _is_term(holder, backward))


def _is_term(holder: ast.expr, node: ast.AST) -> bool:
    """Whether it reaches this loss or backward call only by arithmetic, `sum`, `mean` and GradScaler's `scale`."""
    if same(node, holder):
        return True
    if isinstance(node, ast.Name):
        value = assigned_value(node, node)
        return value is not None and _is_term(holder, value)
    passes_on = isinstance(node, ast.BinOp) or callee_of(node) in ("backward", "grad", "mean", "scale", "sum")
    return passes_on and any(_is_term(holder, each) for each in operands_of(node))


def detach_after(code: Code, backward: ast.AST, states: Mapping[str, Nesting]) -> Iterator[Rewrite]:
    """Detach once the round is done with them. They then hold tensors, whatever they held before the first round."""
    statement = statement_of(backward)
    holders = [each for each in _loop_body(backward).stored if ast.unparse(each) in states]
    stores = [statement_of(each) for holder in holders for each in _loop_body(backward).stores_to(holder)]
    last = max([statement, *stores], key=start_of)
    if states and block_of(last) is block_of(statement):
        names = ", ".join(states)
        values = ", ".join(detached(code, backward, *each) for each in states.items())
        summary = f"carry over only the values of `{names}`, without the graph that backward has freed"
        yield Rewrite(summary, code.after(last, f"{names} = {values}"))


def detached(code: Code, near: ast.AST, name: str, nesting: Nesting) -> str:
    """The source of the same tensors, in the same containers, without their graphs."""
    if not nesting:
        return f"{name}.detach()"
    item = code.fresh_name(near, "t" if len(nesting) == 1 else f"level{len(nesting)}")
    inner = detached(code, near, item, nesting[1:])
    if nesting[0] == "dict":
        key = code.fresh_name(near, f"{item}_key")
        return f"{{{key}: {inner} for {key}, {item} in {name}.items()}}"
    return f"tuple({inner} for {item} in {name})" if nesting[0] == "tuple" else f"[{inner} for {item} in {name}]"


def attributes_carried_by(node: ast.AST) -> list[ast.expr]:
    """The attributes that the function around this node reads, and then sets for its next call."""
    return _attributes_carried_by(scope_of(node))


@cached
def _attributes_carried_by(scope: ast.AST) -> list[ast.expr]:
    body = scope.body if isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef) else []
    read = {holder_spelling(each) for statement in body for each in ast.walk(statement) if _is_read_attribute(each)}
    return [each for each in stored_in(body) if holder_spelling(each) in read]


def _is_read_attribute(use: ast.AST) -> bool:
    return isinstance(use, ast.Attribute) and (not _is_store(use) or isinstance(parent_of(use), ast.AugAssign))


def _first_reader(holder: ast.expr, body: list[ast.stmt]) -> ast.stmt | None:
    for statement in body:
        if any(
            not _is_store(use) or isinstance(parent_of(use), ast.AugAssign) for use in mentions(holder, [statement])
        ):
            return statement
    return None


def is_surely_tensor(holder: ast.expr, used: ast.AST) -> bool:
    """Whether what the function stores in this attribute shows it to be one tensor, and no tuple of them."""
    for store in _stores_to(holder, [scope_of(used)]):
        statement = statement_of(store)
        if isinstance(store, ast.Subscript):
            if statement is used:  # PyTorch has recorded this assignment
                return True
        elif parent_of(store) is statement:
            value = getattr(statement, "value", None)
            row = operator(callee_of(value) or "")
            if isinstance(value, ast.BinOp) or (row.result is Result.NEW and not row.returns_tuple):
                return True
    return False


def detach_on_entry(code: Code, holder: ast.expr, nesting: Nesting, *, is_guarded: bool) -> Rewrite:
    """Detach an attribute before its function reads it. The guard lets it be None or a number in the first call."""
    name, body = code.text(holder), scope_of(holder).body
    lines = [f"{name} = {detached(code, holder, name, nesting)}"]
    importing: list[Change] = []
    if is_guarded and nesting:
        lines = [f"if {name} is not None:", code.step() + lines[0]]
    elif is_guarded:
        torch, importing = code.module("torch")
        lines = [f"if {torch}.is_tensor({name}):", code.step() + lines[0]]
    summary = f"carry over only the values of `{name}`, without the graph that backward has freed"
    return Rewrite(summary, importing + code.before(_first_reader(holder, body) or body[0], *lines))
