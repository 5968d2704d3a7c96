"""How elements that were never written pass through a call. A `Flags` function marks them in any tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchsan.kinds.uninitialized_read.uses import INDEXED_REDUCTIONS, INDEXED_SUMS, is_arithmetic
from torchsan.operators import operator, plain_name
from torchsan.operators.families import CONVERSIONS, MATRIX_PRODUCTS, RESHAPES
from torchsan.trace.events import Call, tensors_in
from torchsan.trace.selection import selection_of

Flags = Callable[[Tensor], Tensor]

_COPIES = CONVERSIONS | RESHAPES | {"__deepcopy__", "clone", "type"}
_ARRANGING = frozenset(
    {"__getitem__", "flip", "gather", "index_select", "masked_select", "repeat", "repeat_interleave", "roll", "take"}
    | {"tile", "tril", "triu"}
)
_JOINING = frozenset({"cat", "concat", "concatenate", "hstack", "stack", "vstack"})
_SELECTING = frozenset({"embedding", "masked_fill", "where"})
MOVES = _COPIES | _ARRANGING | _JOINING | _SELECTING
"""They pass elements on, or leave them out, without computing with them. Each group is replayed in its own way."""


def moved(call: Call, flags: Flags) -> Tensor | None:
    """For one of `MOVES`, the flags of its result."""
    try:
        result: Tensor = _replayed(call, flags)
    except (RuntimeError, IndexError, TypeError, ValueError):  # a spelling that the flags do not take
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
    if name == "embedding":
        return flags(call.args[1])[first]
    if name == "masked_fill":
        return flags(first) & ~call.argument(1, "mask")
    condition, yes, no = call.args if first.dtype is torch.bool else (call.args[1], first, call.args[2])
    return torch.where(condition, isinstance(yes, Tensor) and flags(yes), isinstance(no, Tensor) and flags(no))


def computed(call: Call, flags: Flags) -> Tensor | None:
    """The flags of the result, for arithmetic that does not spread them everywhere, so that they may yet be masked."""
    name, operands = plain_name(call.name), list(call.tensors())
    if "out" in call.kwargs or call.name == "__rmatmul__":
        return None
    if name in ("matmul", "mm", "bmm") and len(operands) == 2:
        left, right = (flags(each).float() for each in operands)
        return (left @ torch.ones_like(right) + torch.ones_like(left) @ right) > 0
    if operator(name).is_pointwise and len({each.device for each in operands}) == 1:
        return torch.stack(torch.broadcast_tensors(*map(flags, operands))).any(0)
    return None


def may_use(call: Call) -> bool:
    """Whether `used` can find anything for this call."""
    return is_arithmetic(call.name) or _accumulates(call)


def used(call: Call, tensor: Tensor, flags: Flags) -> Tensor | None:
    """The flags of the elements of `tensor` that this call computes with. None if it does no arithmetic on it."""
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
