"""How elements that were never written pass through a call. A `Flags` function marks them in any tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from torchsan.kinds.uninitialized_read.uses import INDEXED_REDUCTIONS, INDEXED_SUMS, TO_NUMBER, is_arithmetic
from torchsan.operators import operator, plain_name
from torchsan.operators.families import CONVERSIONS, MATRIX_PRODUCTS, RESHAPES
from torchsan.trace.events import Call, tensors_in
from torchsan.trace.selection import selection_of

Flags = Callable[[Tensor], Tensor]

_COPIES = CONVERSIONS | RESHAPES | {"__deepcopy__", "clone", "nan_to_num", "pin_memory", "type"}
_ARRANGING = frozenset(
    {"__getitem__", "flip", "gather", "index_select", "masked_select", "repeat", "repeat_interleave", "roll", "take"}
    | {"diag", "diag_embed", "fliplr", "flipud", "rot90", "take_along_dim", "tile", "tril", "triu"}
)
_JOINING = frozenset({"cat", "column_stack", "concat", "concatenate", "dstack", "hstack", "stack", "vstack"})
_SELECTING = frozenset({"embedding", "masked_fill", "where"})
_PLACING = frozenset({"index_copy", "index_fill", "index_put", "masked_scatter", "scatter"})
MOVES = _COPIES | _ARRANGING | _JOINING | _SELECTING | _PLACING | {"pad"}
"""They pass elements on, or leave them out, without computing with them. Each group is replayed in its own way."""
COPIES_INTO = frozenset({"__setitem__", "copy_", "index_copy_", "index_put_", "masked_scatter_", "scatter_"})
"""They copy the elements of their last operand into their first."""
_AND, _OR = frozenset({"bitwise_and", "logical_and"}), frozenset({"bitwise_or", "logical_or"})
_REPLAY_ERRORS = RuntimeError, IndexError, TypeError, ValueError  # a spelling that the flags do not take


def moved(call: Call, flags: Flags) -> Tensor | None:
    """For one of `MOVES`, the flags of its result."""
    try:
        result: Tensor = _replayed(call, flags)
    except _REPLAY_ERRORS:
        return None
    return result


def _replayed(call: Call, flags: Flags) -> Any:
    name, first = call.name, call.receiver
    if name in _COPIES:
        return flags(first).reshape(call.result.shape) if isinstance(call.result, Tensor) else None
    if name in _JOINING:
        return getattr(torch, name)([flags(each) for each in first], *call.args[1:], **call.kwargs)
    if name in _ARRANGING:
        return getattr(flags(first), name)(*call.args[1:], **call.kwargs)
    if name in _PLACING:
        return _placed(call, flags(first).clone(memory_format=torch.contiguous_format), flags)
    if name == "pad":
        return functional.pad(flags(first).float(), call.argument(1, "pad"), call.argument(2, "mode", "constant")) > 0
    if name == "embedding":
        return flags(call.args[1])[first]
    if name == "masked_fill":
        return (flags(first) & ~call.argument(1, "mask")) | flags(call.argument(1, "mask"))
    condition, yes, no = call.args if first.dtype is torch.bool else (call.args[1], first, call.args[2])
    chosen = torch.where(condition, isinstance(yes, Tensor) and flags(yes), isinstance(no, Tensor) and flags(no))
    return chosen | flags(condition)


def stored(call: Call, flags: Flags) -> Tensor | None:
    """For one of `COPIES_INTO`, the flags that it brings into its target."""
    try:
        return _placed(call, torch.zeros_like(call.receiver, dtype=torch.bool), flags)
    except _REPLAY_ERRORS:
        return None


def source_of(call: Call) -> Any:
    """The values that one of `COPIES_INTO`, or its out-of-place twin, puts in. None if it adds to the old ones."""
    if "reduce" in call.kwargs or _accumulates(call):
        return None
    return call.argument(_source_position(call), "src", call.kwargs.get("source", call.kwargs.get("value")))


def _source_position(call: Call) -> int:
    name = call.name.strip("_")
    return 1 if name == "copy" else 2 if name in ("setitem", "index_put", "masked_scatter") else 3


def _placed(call: Call, target: Tensor, flags: Flags) -> Tensor | None:
    source = source_of(call)
    if source is None:
        return None
    write = getattr(target, call.name if call.is_in_place else f"{call.name}_")
    write(*call.args[1 : _source_position(call)], isinstance(source, Tensor) and flags(source).to(target.device))
    return target


def is_index(call: Call, tensor: Tensor) -> bool:
    """Whether the tensor is the call's mask or index, and so decides which elements of another are taken."""
    if call.name in ("__getitem__", "__setitem__", "index_put", "index_put_"):
        given = call.argument(1, "indices")
    elif (position := operator(call.name).index_position) is None:
        return False
    elif call.name == "where" and call.receiver is not None and call.receiver.dtype is not torch.bool:
        given = call.argument(1, "condition")  # `x.where(mask, y)`
    else:
        given = call.argument(position, "index", call.kwargs.get("mask"))
    return any(each is tensor for each in tensors_in(given))


def computed(call: Call, flags: Flags) -> Tensor | None:
    """The flags of the result, for arithmetic that does not spread them everywhere, so that they may yet be masked."""
    name, operands = plain_name(call.name), list(call.tensors())
    if "out" in call.kwargs or call.name == "__rmatmul__":
        return None
    if name in ("masked_fill", "where"):
        return moved(call, flags)
    if name in _AND | _OR and len(operands) == 2 and all(each.dtype is torch.bool for each in operands):
        # A written False decides an `and` alone, and a written True an `or`.
        left, right = ((each if name in _AND else ~each) | flags(each) for each in operands)
        return (flags(operands[0]) & right) | (flags(operands[1]) & left)
    if name == "mul" and len(operands) == 2 and operands[0].device == operands[1].device:
        return _in_product(operands[0], operands[1], flags) | _in_product(operands[1], operands[0], flags)
    if name in ("matmul", "mm", "bmm") and len(operands) == 2:
        left, right = (flags(each).float() for each in operands)
        return (left @ torch.ones_like(right) + torch.ones_like(left) @ right) > 0
    is_pointwise = operator(name).is_pointwise or name in ("complex", "polar")
    if is_pointwise and len({each.device for each in operands}) == 1:
        return torch.stack(torch.broadcast_tensors(*map(flags, operands))).any(0)
    return None


def _in_product(factor: Tensor, other: Tensor, flags: Flags) -> Tensor:
    """A written zero cancels an integer or a boolean, but not a NaN."""
    may_be_nan = factor.is_floating_point() or factor.is_complex()
    return flags(factor) & (flags(other) | (may_be_nan or other != 0))


def may_use(call: Call, tensor: Tensor) -> bool:
    """Whether `used` can find anything for this call."""
    return is_arithmetic(call.name) or _accumulates(call) or _takes_as_it_is(call, tensor)


def only_moves(call: Call, tensor: Tensor) -> bool:
    return call.name in MOVES and call.target is None and not _accumulates(call) and not is_index(call, tensor)


def _takes_as_it_is(call: Call, tensor: Tensor) -> bool:
    """As a mask, an index or a Python number."""
    return is_index(call, tensor) or (call.site.is_direct and call.name in TO_NUMBER | {"tolist"})


def used(call: Call, tensor: Tensor, flags: Flags) -> Tensor | None:
    """The flags of the elements of `tensor` that this call computes with. None if it does no arithmetic on it."""
    if _takes_as_it_is(call, tensor):
        return flags(tensor)
    if tensor is call.receiver and _accumulates(call):
        try:
            selection = selection_of(call.name.rstrip("_") + "_", call.args, call.kwargs)
            return selection.of(flags(tensor)) if selection else None
        except (RuntimeError, IndexError, KeyError):  # the call itself is about to say so
            return None
    if not is_arithmetic(call.name):
        return None
    if tensor is call.receiver and call.kwargs.get("beta", 1) == 0 and plain_name(call.name) in MATRIX_PRODUCTS:
        return None
    inputs = tensors_in((call.args, {name: value for name, value in call.kwargs.items() if name != "out"}))
    return flags(tensor) if any(each is tensor for each in inputs) else None


def _accumulates(call: Call) -> bool:
    name = call.name.rstrip("_")
    if name in INDEXED_REDUCTIONS:
        return bool(call.kwargs.get("include_self", True))
    return name in INDEXED_SUMS or (name == "index_put" and bool(call.argument(3, "accumulate")))
