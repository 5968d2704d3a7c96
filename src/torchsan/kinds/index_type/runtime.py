"""An index of a type that the operation refuses."""

from __future__ import annotations

import ast
from typing import NamedTuple

import torch

from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.kinds.index_type import KIND
from torchsan.syntax.help import followed_by, offer, quote
from torchsan.syntax.nodes import callee_of, keyword_of
from torchsan.syntax.operands import operands_of
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts

_LABELLED = ("cross_entropy", "cross_entropy_loss", "nll_loss", "nll_loss_nd")
_DIVISION = "if it comes from a division, use `//`: `/` gives floats"

# Where the index stands among the operands, the receiver included.
_POSITIONS = {"embedding": 0, "embedding_bag": 0, "one_hot": 0, "take": 1, "put": 1, "take_along_dim": 1}
_POSITIONS |= dict.fromkeys(("masked_fill", "masked_select", "masked_scatter", "index_put", *_LABELLED), 1)
_POSITIONS |= dict.fromkeys(("index_select", "gather", "index_add", "index_copy", "index_fill", "index_reduce"), 2)
_POSITIONS |= dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), 2)


class _Diagnosis(NamedTuple):
    operation: str
    given: str
    label: str
    helps: list[str]


class IndexType(ErrorCheck):
    kind = KIND

    def explain(self, failure: Failure) -> None:
        name = failure.call.name if failure.call else callee_of(node_of(failure.site)) or "indexing"
        name = "indexing" if name.endswith("item__") else name
        diagnosis = _no_tensor(failure) or _wrong_form(failure, name) or _wrong_dtype(failure, name)
        if diagnosis is None:
            return
        operation, given, label, helps = diagnosis
        if operation == "index_select":
            helps.append("or use `torchsan.index_select`, which takes lists, arrays, masks and negative indices")
        self.found(
            failure.site,
            label,
            message="this index is of a type that the operation refuses",
            help=helps,
            module=failure.module,
            facts={"operation": operation, "given": given},
            error=failure.error,
        )


def _no_tensor(failure: Failure) -> _Diagnosis | None:
    given: str | None
    if argument := error_texts.not_a_tensor(failure.error):
        name, parameter, given = argument
        if (parameter == "input" and name != "one_hot") or (parameter == "target" and name not in _LABELLED):
            return None
    elif (call := error_texts.no_overload(failure.error)) and call.function.rstrip("_") in _POSITIONS:
        name = call.function
        given = call.container or ("int" if name == "index_select" and call.integers > 1 else None)
    else:
        return None
    if given is None:
        return None
    index, source = _index_in(failure, name), None
    if index is not None:
        values = f"[{quote(index)}]" if given == "int" else quote(index)
        source = f"torch.{'as_tensor' if 'numpy' in given else 'tensor'}({values})"
    role = "mask" if name.startswith("masked_") else "index"
    label = f"{name} takes only a tensor as its {role}, and got {_article(given)}"
    return _Diagnosis(name, given, label, [offer("make it a tensor, on the device of the data", source)])


def _wrong_form(failure: Failure, name: str) -> _Diagnosis | None:
    if error_texts.needs_tuple_of_indices(failure.error):
        index = _index_in(failure, name)
        helps = [offer("wrap it in a tuple", f"({quote(index)},)" if index else None)]
        return _Diagnosis(name, "tuple", f"{name} takes a tuple of tensors, one for each axis", helps)
    if failure.call and name == "indexing" and error_texts.needs_integer_bounds(failure.error):
        return _Diagnosis(name, "float", "the bounds of a slice must be integers", [_DIVISION])
    if given := error_texts.type_refused_in_brackets(failure.error):
        advice = _DIVISION if "float" in given else "make it a list or a tensor"
        return _Diagnosis(name, given, f"brackets do not take {_article(given)}", [advice])
    return None


def _wrong_dtype(failure: Failure, name: str) -> _Diagnosis | None:
    error = failure.error
    is_label = name in _LABELLED and error_texts.is_wrong_label_dtype(error)
    if not (is_label or error_texts.is_wrong_index_dtype(error) or error_texts.is_wrong_mask_dtype(error)):
        return None
    index, convert = _index_in(failure, name), "if its values are right, convert it"
    if name.startswith("masked_"):
        label, helps = "needs a mask of booleans", [offer(convert, followed_by(index, ".bool()"))]
    elif _has_boolean_index(failure, name) and not is_label:
        source = followed_by(index, ".nonzero().squeeze(1)")
        label, helps = "takes positions, and got a mask", [offer("turn the mask into positions", source)]
    else:
        label = f"needs {'class labels that are' if is_label else 'an index of'} 64-bit integers"
        helps = [offer(convert, followed_by(index, ".long()"))] + [_DIVISION] * (not is_label)
    return _Diagnosis(name, "tensor", f"{name} {label}", helps)


def _has_boolean_index(failure: Failure, name: str) -> bool:
    index = failure.call.argument(_POSITIONS.get(name.rstrip("_"), 1), "index") if failure.call else None
    return getattr(index, "dtype", None) is torch.bool


def _index_in(failure: Failure, name: str) -> ast.expr | None:
    node = node_of(failure.site)
    if isinstance(node, ast.Subscript):
        return None if isinstance(node.slice, ast.Tuple | ast.Slice) else node.slice
    if not isinstance(node, ast.Call):
        return None
    if not failure.site.is_direct:
        is_lookup = name.startswith("embedding") and "Embedding" in (failure.module or "")
        return node.args[0] if is_lookup and node.args else None
    operands, position = operands_of(node), _POSITIONS.get(name.rstrip("_"))
    by_name = keyword_of(node, "index") or keyword_of(node, "mask")
    return by_name or (operands[position] if position is not None and position < len(operands) else None)


def _article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


CHECKS = [IndexType]
