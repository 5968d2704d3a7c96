"""Recognises a statement that moves one tensor towards another, as the update of a moving average does."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchsan.kinds.shared_storage.routes import is_listing, is_reference, without_handles
from torchsan.operators.spellings import FOREACH
from torchsan.syntax.nodes import block_of, callee_of, same, statement_of
from torchsan.syntax.operands import is_in_place_call, operands_of, target_in, target_of

_ARITHMETIC = frozenset({"add", "div", "lerp", "mul", "sub"})
_EARLIER_STATEMENTS = 2


class Blend(NamedTuple):
    """A write of a weighted sum of its own target and of other tensors."""

    target: ast.expr
    sources: list[ast.expr]
    """What it reads that is spelt otherwise than the target."""
    scales_first: bool
    """Whether the target is scaled in place before the sources are read, as in `a.mul_(m).add_(b, alpha=1 - m)`."""


def blend_in(write: Any) -> Blend | None:
    written = target_of(write)
    if written is None:
        return None
    target = _whole(written)
    given = [write.value] if isinstance(write, ast.stmt) else operands_of(write)[is_in_place_call(write) :]  # type: ignore[attr-defined]
    terms = [term for each in given for term in _terms(each)]
    sources = [each for each in terms if not same(each, target)]
    operations = {_operation(write), *(_operation(part) for each in given for part in ast.walk(each))}
    adds_to_target = _operation(write) in ("add", "addcmul")
    scales_first = adds_to_target and _is_scaled_before(write, target)
    is_weighted = "mul" in operations or any(each.arg == "alpha" for each in getattr(write, "keywords", ()))
    is_sum = len(sources) < len(terms) and is_weighted and not operations.isdisjoint({"add", "sub"})
    is_lerp = _operation(write) == "lerp" or ("lerp" in operations and len(sources) < len(terms))
    return Blend(target, sources, scales_first) if sources and (scales_first or is_sum or is_lerp) else None


def _whole(node: Any) -> Any:
    """`x` for `x.data[:]` and `x[...]`."""
    node = without_handles(node)
    is_everything = isinstance(node, ast.Subscript) and ast.unparse(node.slice) in (":", "...")
    return without_handles(node.value) if is_everything else node


def _terms(node: Any) -> Iterator[ast.expr]:
    node = _whole(node)
    if is_reference(node) or is_listing(node) or isinstance(node, ast.List | ast.ListComp):
        yield node
    elif _operation(node) in _ARITHMETIC:
        for each in operands_of(node):
            yield from _terms(each)


def _operation(node: Any) -> str:
    """`mul` for `a * b`, `a *= b`, `a.mul_(b)` and `torch._foreach_mul_(a, b)`."""
    if isinstance(node, ast.BinOp | ast.AugAssign):
        return {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}.get(type(node.op), "")
    return (callee_of(node) or "").removeprefix(FOREACH).removesuffix("_")


def _is_scaled_before(write: Any, target: ast.expr) -> bool:
    if is_in_place_call(write) and is_in_place_call(receiver := operands_of(write)[0]):
        return _operation(receiver) == "mul"
    statement = statement_of(write)
    block = block_of(statement)
    for earlier in reversed(block[: block.index(statement)][-_EARLIER_STATEMENTS:] if block else []):
        if (written := target_in(earlier)) and same(_whole(written), target):
            return _operation(earlier.value if isinstance(earlier, ast.Expr) else earlier) == "mul"
        if not isinstance(earlier, ast.Expr | ast.AugAssign):
            break  # it may compute a source from the scaled target
    return False
