"""Follows an expression back through its function, to all that may share its memory."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Iterator
from enum import Flag, auto
from typing import Any, NamedTuple

from torchsan.operators import Result, is_tensor_method, operator
from torchsan.syntax.caching import cached
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import find_reaching_bindings
from torchsan.syntax.nodes import callee_of, parent_of
from torchsan.syntax.operands import is_in_place_call, is_method_call, operands_of
from torchsan.syntax.scopes import is_self

_MOST_ORIGINS = 64
_WRAPPING = frozenset({"as_tensor", "asarray", "from_numpy", "numpy", "contiguous"})
_TAKING_ITEMS = frozenset({"get", "items", "pop", "popleft", "setdefault", "values"})
_PASSING_ITEMS = frozenset({"enumerate", "iter", "next", "reversed", "sorted", "zip"})
_COPYING_SHALLOWLY = frozenset({"copy", "dict", "list", "tuple"})


class Step(Flag):
    """What lies between two expressions that share memory. A plain assignment is no step at all."""

    CONVERSION = auto()  # `.float()` or `.to(device)`, which copy only if they must
    DETACH = auto()
    DATA = auto()
    VIEW = auto()
    ITEM = auto()  # a subscript, or what a loop or an unpacking takes
    ATTRIBUTE = auto()
    IN_PLACE = auto()  # the result of an earlier write
    CALL = auto()  # a function or a module, which may return its argument
    SHALLOW_COPY = auto()  # a new list or dict of the same tensors
    COPY = auto()  # a real one, which the program has evidently gone around


PLAIN = Step(0)
LOOKS_LIKE_A_COPY = Step.CONVERSION | Step.DETACH | Step.DATA


class Origin(NamedTuple):
    """An expression or a parameter from which a tensor may have come."""

    source: Any
    steps: Step = PLAIN
    links: tuple[Any, ...] = ()
    """The values of the assignments on the way, the nearest first."""

    def has_only(self, steps: Step) -> bool:
        return not self.steps & ~steps

    def is_variable(self, name: str) -> bool:
        return isinstance(self.source, ast.Name) and self.source.id == name and Step.COPY not in self.steps


def origins_of(expression: ast.AST, *, follows_variables: bool = True) -> list[Origin]:
    """The expression itself, and then its origins, the nearest first. Only a run can tell which of them are real."""
    return _origins_of(expression, follows_variables)


@cached
def _origins_of(expression: ast.AST, follows_variables: bool) -> list[Origin]:
    found: dict[ast.AST, Origin] = {}
    waiting = deque([iter([Origin(expression)])])
    while waiting and len(found) < _MOST_ORIGINS:
        origin = next(waiting[0], None)
        if origin is None:
            waiting.popleft()
        elif origin.source not in found:
            found[origin.source] = origin
            if Step.COPY not in origin.steps and (follows_variables or not isinstance(origin.source, ast.Name)):
                waiting.append(_origins_before(origin))
    return list(found.values())


def _origins_before(origin: Origin) -> Iterator[Origin]:
    for earlier in _one_step_back(origin.source):
        yield Origin(earlier.source, origin.steps | earlier.steps, origin.links + earlier.links)


def root_of(expression: ast.AST) -> ast.AST:
    """`batch`, for `batch["ids"].view(-1)`."""
    root: ast.AST = origins_of(expression, follows_variables=False)[-1].source
    return root


def makes_a_buffer(factory: str) -> bool:
    return factory.removeprefix("new_").removesuffix("_like") in ("zeros", "empty", "full")


def _one_step_back(node: Any) -> Iterator[Origin]:
    match node:
        case ast.Name():
            if isinstance(node.ctx, ast.Load) or isinstance(parent_of(node), ast.AugAssign):
                for binding in find_reaching_bindings(node):
                    yield from _bound_from(binding)
        case ast.Attribute():
            yield Origin(node.value, step_of_attribute(node))
        case ast.Subscript():
            yield Origin(node.value, Step.ITEM)
        case ast.Starred() | ast.NamedExpr():
            yield Origin(node.value)
        case ast.IfExp():
            yield from map(Origin, (node.body, node.orelse))
        case ast.List() | ast.Tuple():
            yield from map(Origin, node.elts)
        case ast.Dict() | ast.BoolOp():
            yield from map(Origin, node.values)
        case ast.ListComp() | ast.GeneratorExp() | ast.DictComp():
            yield _collected_from(node)
        case ast.Call() if (step := step_of_call(node)) is not None:
            if step is Step.CALL:
                yield from (Origin(each, step) for each in (*node.args, *(each.value for each in node.keywords)))
            else:
                given = operands_of(node)
                yield from (Origin(each, step) for each in (given if callee_of(node) == "zip" else given[:1]))


def step_of_attribute(node: ast.Attribute) -> Step:
    row = operator(node.attr)
    if not row.is_property or row.result is not Result.VIEW or is_self(node.value):
        return Step.ATTRIBUTE
    return Step.DATA if node.attr == "data" else Step.VIEW


def step_of_call(call: ast.Call) -> Step | None:
    """How the result stands to the first operand. None if it is surely a new tensor."""
    name, is_method = callee_of(call) or "", is_method_call(call)
    is_of_self = is_method and is_self(operands_of(call)[0])
    is_operator = is_tensor_method(name) if is_method else (qualified_name(call.func) or "").startswith("torch.")
    if is_of_self:
        return Step.CALL
    if name in ("clone", "deepcopy"):
        return Step.COPY
    if name in (_TAKING_ITEMS if is_method else _PASSING_ITEMS):
        return Step.ITEM
    if name in _COPYING_SHALLOWLY:
        return Step.SHALLOW_COPY
    if not is_operator:
        return Step.CALL
    row = operator(name)
    if name == "detach":
        return Step.DETACH
    if row.is_conversion or name in _WRAPPING or name == "requires_grad_":
        return Step.CONVERSION
    if is_in_place_call(call):
        return Step.IN_PLACE
    if row.inplace_position is not None:  # under that flag, or as dropout in evaluation, it returns its input
        return Step.CALL
    return Step.VIEW if row.result in (Result.VIEW, Result.VIEW_OR_COPY, Result.INPUT) else None


def _bound_from(binding: Any) -> Iterator[Origin]:
    if isinstance(binding, ast.arg):
        yield Origin(binding)
        return
    path = [binding]
    while isinstance(parent_of(path[-1]), ast.Tuple | ast.List | ast.Starred):
        path.append(parent_of(path[-1]))
    statement = parent_of(path[-1])
    if isinstance(statement, ast.For | ast.comprehension):
        yield Origin(_matching(statement.iter, path), Step.ITEM)
    elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.NamedExpr) and statement.value is not None:
        for sibling in getattr(statement, "targets", ()):  # as in `a = b = torch.zeros(3)`
            if sibling is not binding and len(path) == 1:
                yield Origin(sibling, PLAIN, (sibling,))
        value = _matching(statement.value, path)
        is_unpacked = len(path) > 1 and value is statement.value
        yield Origin(value, Step.ITEM) if is_unpacked else Origin(value, PLAIN, (value,))


def _matching(value: Any, path: list[Any]) -> Any:
    """The part of `x, y` or `zip(xs, ys)` that goes to the first of these nested targets."""
    parts = value.args if callee_of(value) == "zip" else getattr(value, "elts", [])
    is_loop = isinstance(parent_of(value), ast.For | ast.comprehension)
    if len(path) == 2 and len(parts) == len(path[1].elts) and is_loop == (callee_of(value) == "zip"):
        return parts[path[1].elts.index(path[0])]
    return value


def _collected_from(node: Any) -> Origin:
    """`xs` for `[x.detach() for x in xs]`, which is a shallow copy. For any other comprehension, its item."""
    item, (loop, *more) = getattr(node, "elt", None) or node.value, node.generators
    last = origins_of(item, follows_variables=False)[-1]
    targets = getattr(loop.target, "elts", [loop.target])
    is_own_item = isinstance(targets[-1], ast.Name) and last.is_variable(targets[-1].id)
    if more or loop.ifs or not is_own_item or not last.has_only(Step.CONVERSION | Step.DETACH):
        return Origin(item, Step.ITEM)
    return Origin(loop.iter, Step.SHALLOW_COPY)
