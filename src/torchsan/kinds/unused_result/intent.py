"""Whether the source shows that a dropped call was a mistake, or leaves room for a correct program that does so."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain
from typing import Any

from torchsan.kinds.unused_result.cures import DroppedCall
from torchsan.kinds.unused_result.operations import LOOK_IN_PLACE, REPORTED
from torchsan.operators import Result, operator
from torchsan.operators.families import MATRIX_PRODUCTS
from torchsan.syntax.liveness import Test, find_later_reads
from torchsan.syntax.nodes import asks_for_metadata, callee_of, is_within, parent_of, statement_of
from torchsan.syntax.operands import holders_of, operands_of, written_by
from torchsan.syntax.purposes import Purpose, is_in_test, purpose_of

_VALIDATING = "linalg_", "cholesky", "inverse", "broadcast_"
_JOINING = "cat", "concat", "concatenate", "stack"


def may_be_meant(call: DroppedCall) -> bool:
    """Whether it deserves only a hint."""
    if purpose_of(call.node) is Purpose.UNCLEAR:
        return True
    if call.operation in LOOK_IN_PLACE:
        return is_only_measured_later(call) and is_in_test(call.node)
    return _has_another_use(call) or not _lacks_only_an_assignment(call) or _is_observed(call.node)


def next_use(name: ast.Name, call: Any) -> ast.Name | None:
    """The first read of a variable after the call, but for further dropped calls. A loop's next turn comes last."""
    uses = chain(_later_uses(name, call, _is_a_use, call.lineno), _later_uses(name, call, _is_a_use))
    return next(uses, None)


def _later_uses(name: ast.Name, call: ast.AST, test: Test, from_line: int = 0) -> Iterator[ast.Name]:
    return (each for each in find_later_reads(name.id, call, test, from_line=from_line) if not is_within(each, call))


def _is_a_use(read: ast.Name) -> bool:
    return not is_dropped_too(read)


def _is_a_use_of_values(read: ast.Name) -> bool:
    return _is_a_use(read) and not asks_for_metadata(read)


def is_only_measured_later(call: DroppedCall) -> bool:
    """Whether the tensor's variable is used again, but only for its shape, type or device."""
    if not isinstance(call.operand, ast.Name) or next_use(call.operand, call.node) is None:
        return False
    return not any(_later_uses(call.operand, call.node, _is_a_use_of_values))


def is_dropped_too(read: ast.expr) -> bool:
    """Whether this use of the tensor is one more call whose result is dropped."""
    statement = statement_of(read)
    call = statement.value if isinstance(statement, ast.Expr) else None
    return callee_of(call) in REPORTED and operands_of(call)[:1] == [read] and not written_by(call)


def _has_another_use(call: DroppedCall) -> bool:
    """Programs also make such a call to advance the generator, start a library, validate, or look at a tensor."""
    row = operator(call.operation)
    if row.may_be_random or row.name in MATRIX_PRODUCTS or row.name.startswith(_VALIDATING):
        return True
    has_options = len(operands_of(call.node)) > 1 or bool(getattr(call.node, "keywords", ()))
    is_summary = row.result is Result.NEW and not row.is_pointwise and not has_options  # `x.mean()`, from a notebook
    return is_summary or row.dtype is not None


def _lacks_only_an_assignment(call: DroppedCall) -> bool:
    """Whether the call has one tensor whose place the result can take, and which is used again."""
    tensor = call.operand
    has_one_tensor = operator(call.operation).differentiable == (0,) and not call.operation.endswith(_JOINING)
    if not (call.is_method or has_one_tensor) or tensor not in holders_of(tensor):
        return False
    return not isinstance(tensor, ast.Name) or next_use(tensor, call.node) is not None


def _is_observed(call: ast.AST) -> bool:
    """Whether a test makes the call, or it stands alone under a context, which may count or trace it."""
    outer = parent_of(statement_of(call))
    contexts = {callee_of(item.context_expr) for item in getattr(outer, "items", ())}
    return is_in_test(call) or bool(contexts - {"no_grad", "inference_mode"} and len(outer.body) == 1)
