"""Explains PyTorch's errors about the type of an index."""

import ast
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.kinds.index_type import KIND, Facts, Need
from torchsan.kinds.index_type.cures import bracket_items, index_argument, position_of
from torchsan.kinds.index_type.messages import helps, label
from torchsan.operators import layer, operator
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.operands import is_method_call
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts
from torchsan.trace.devices import is_capturing
from torchsan.trace.private import unobserved
from torchsan.trace.sites import LIBRARY, USER, owners
from torchsan.trace.storage_records import record_of

# What PyTorch's errors call the losses that take class labels.
_LOSSES = {"cross_entropy_loss": "cross_entropy", "nll_loss_nd": "nll_loss"}
_SEQUENCES = ("list", "tuple", "range", "numpy.ndarray", "slice")
_DTYPES_IN_BRACKETS = torch.int64, torch.int32, torch.uint8, torch.bool


class IndexType(ErrorCheck):
    """Tells from the error what the operation needs, and from the index's values which conversion is right."""

    kind = KIND

    def explain(self, failure: Failure) -> None:
        node = node_of(failure.site)
        operation = failure.call.name if failure.call else callee_of(node) or "indexing"
        if operation in ("__getitem__", "__setitem__"):
            operation = "indexing"
        refusal = _missing_tensor(failure.error, node) or _other_refusal(failure, operation)
        if refusal is None:
            return
        operation, given, needs = refusal
        if operation == "indexing":
            index, value, axis_size = _refused_item(failure, node, needs)
        else:
            index, value, axis_size = _index_node(failure, node, operation), _index_value(failure, operation), None
        if needs == "tuple" and _may_hold_coordinates(index, failure):
            needs = "coordinates"
        is_binary = _fits(value, torch.bool)
        may_be_mask = bool(is_binary) and value.shape[:1] == (axis_size,)
        is_exact = is_binary if needs == "booleans" else _fits(value, torch.int64)
        facts = Facts(operation=operation, given=given, needs=needs, may_be_mask=may_be_mask)
        help = helps(node, index, facts, is_exact=is_exact if given == "tensor" else True)
        self.found(failure.site, label(facts), help=help, module=failure.module, facts=facts, error=failure.error)


def _missing_tensor(error: BaseException, node: ast.AST | None) -> tuple[str, str, Need] | None:
    """PyTorch raises these errors before we see the call, so only their text tells the operation."""
    if argument := error_texts.not_a_tensor(error):
        name, parameter, given = argument
        name = _LOSSES.get(name, name)
        if (parameter == "input" and name != "one_hot") or (parameter == "target" and name not in _LOSSES.values()):
            return None
        return name, given, "tensor"
    call = error_texts.no_overload(error)
    if call is None or (position := position_of(call.function)) is None or operator(call.function).reordered_in:
        return None
    types = ("Tensor", *call.types) if is_method_call(node) or call.types[:1] != ("Tensor",) else call.types
    given = call.keywords.get("index") or call.keywords.get("mask") or next(iter(types[position:]), "")
    is_refused = given in _SEQUENCES or (given == "int" and call.function == "index_select")
    return (call.function, given, "tensor") if is_refused else None


def _other_refusal(failure: Failure, operation: str) -> tuple[str, str, Need] | None:
    error = failure.error
    if error_texts.needs_tuple_of_indices(error):
        return operation, "tuple", "tuple"
    if failure.call and operation == "indexing" and error_texts.needs_integer_bounds(error):
        return operation, "float", "int"
    if given := error_texts.type_refused_in_brackets(error):
        return operation, given, "int" if "float" in given else "list"
    if operation in _LOSSES.values() and error_texts.is_wrong_label_dtype(error):
        return operation, "tensor", "integers"
    if error_texts.is_wrong_mask_dtype(error):
        return operation, "tensor", "booleans"
    if error_texts.is_wrong_index_dtype(error):
        is_mask = getattr(_index_value(failure, operation), "dtype", None) is torch.bool
        return operation, "tensor", "positions" if is_mask and operation.startswith("index_") else "integers"
    return None


def _index_node(failure: Failure, node: ast.AST | None, operation: str) -> ast.expr | None:
    """None where a library made the call, unless the user's line calls a layer that only passes the index on."""
    if not isinstance(node, ast.Call):
        return None
    if not failure.site.is_direct:
        inner = takewhile(lambda entry: owners[entry[0].f_code.co_filename] != USER, failure.trail)
        frames = [frame for frame, _ in inner if owners[frame.f_code.co_filename] == LIBRARY]
        row = layer(type(frames[-1].f_locals.get("self")).__name__) if frames else None
        if row is None or row.function != operation:
            return None
    return index_argument(node, operation)


def _index_value(failure: Failure, operation: str) -> Any:
    call, position = failure.call, position_of(operation)
    if call is None or position is None:
        return None
    return call.argument(position, next((each for each in ("mask", "target") if each in call.kwargs), "index"))


def _refused_item(failure: Failure, node: ast.AST | None, needs: Need) -> tuple[ast.expr | None, Any, int | None]:
    """The first item in the brackets that PyTorch refuses: its source, its value, and the size of its axis."""
    if failure.call is None:
        return None, None, None
    tensor, index = failure.call.args[:2]
    values = index if isinstance(index, tuple) else (index,)
    items: list[ast.expr | None] = list(bracket_items(node)) if failure.site.is_direct else []
    if len(items) != len(values):
        items = [None] * len(values)
    for at, (item, value) in enumerate(zip(items, values, strict=True)):
        if isinstance(value, Tensor) and value.dtype not in _DTYPES_IN_BRACKETS:
            axis = at - len(values) if any(each is ... for each in values[:at]) else at
            return item, value, tensor.shape[axis] if -tensor.dim() <= axis < tensor.dim() else None
        if isinstance(value, slice) and isinstance(item, ast.Slice) and needs == "int":
            for bound, number in (item.lower, value.start), (item.upper, value.stop):
                if isinstance(number, float):
                    return bound, number, None
        if isinstance(value, float | set | frozenset):
            return item, value, None
    return None, None, None


def _may_hold_coordinates(index: ast.expr | None, failure: Failure) -> bool:
    """PyTorch has refused the call before we saw it, so only the variable can show the index's shape."""
    frame = next((frame for frame, _ in failure.trail if frame.f_code is failure.site.code), None)
    if frame is None or not isinstance(index, ast.Name):
        return callee_of(index) in ("nonzero", "argwhere", "stack")
    value = frame.f_locals.get(index.id, frame.f_globals.get(index.id))
    with unobserved():
        return isinstance(value, Tensor) and value.dim() > 1 and value.dtype is not torch.bool


def _fits(value: object, dtype: torch.dtype) -> bool | None:
    """Whether converting to this dtype keeps every value. None if the values cannot be read."""
    if not isinstance(value, Tensor) or record_of(value) is None or is_capturing(value.device) or value.is_complex():
        return None
    with unobserved():
        return torch.equal(value.to(dtype).to(value.dtype), value)


CHECKS = [IndexType]
