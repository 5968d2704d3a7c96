"""What a running call's name and arguments say about its write."""

from __future__ import annotations

from torch import Tensor

from torchsan.kinds.mutated_input.levels import Form
from torchsan.operators import Write, operator
from torchsan.operators.spellings import FOREACH
from torchsan.trace.events import Call, tensors_in

_ADDING = frozenset({"add_", "sub_", "__iadd__", "__isub__", "addcmul_", "addcdiv_", "lerp_"})
_EQUATING = frozenset({"allclose", "equal", "isclose"})


def changes_values(name: str) -> bool:
    return operator(name).write is not Write.METADATA


def is_refill(call: Call) -> bool:
    if call.name == "__setitem__":
        return call.args[1] is ... or (isinstance(call.args[1], slice) and call.args[1] == slice(None))
    is_out = not call.is_in_place and not any(each is call.target for each in tensors_in(call.args))
    return is_out or operator(call.name).write is Write.FILL


def form_of(call: Call) -> Form:
    """The source tells `x += y` from `x.add_(y)` later."""
    if call.is_in_place and "inplace" in call.kwargs:
        return Form.FLAG
    return Form.REFILL if is_refill(call) or not call.is_in_place else Form.EXPLICIT


def is_accumulating(call: Call, target: Tensor) -> bool:
    others = (each for each in call.tensors() if each is not target and not each.is_nested)
    return call.name.removeprefix(FOREACH) in _ADDING and any(each.shape == target.shape for each in others)


def is_counting(call: Call, target: Tensor) -> bool:
    """Whether it adds to a single whole number, such as a position in a cache."""
    is_whole_number = not (target.dtype.is_floating_point or target.dtype.is_complex)
    return call.name in _ADDING and is_whole_number and target.numel() == 1


def is_test_for_equality(call: Call) -> bool:
    """Such a read asks whether the write has happened, and does not rely on the answer."""
    return call.name in _EQUATING
