"""PyTorch wraps a Python number in a tensor, but hands a kernel or a mode the number, which few operators take back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchsan.trace.private import C, unobserved

_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def taking_numbers(call: Callable[..., Any], schema: Any) -> Callable[..., Any]:
    """The same operator, which also takes a number for each tensor that it only reads."""
    positions = [
        at
        for at, each in enumerate(schema.arguments)
        if str(each.type) in ("Tensor", "Optional[Tensor]") and not (each.alias_info and each.alias_info.is_write)
    ]
    namespace, _, name = schema.name.partition("::")
    if not positions or (namespace == "aten" and C._should_allow_numbers_as_tensors(name)):
        return call

    def call_with_tensors(*args: Any, **kwargs: Any) -> Any:
        for at in positions:
            if at < len(args) and type(args[at]) in _NUMBERS:
                args = (*args[:at], _as_operand(args[at], args), *args[at + 1 :])
        return call(*args, **kwargs)

    return call_with_tensors


def _as_operand(number: complex, operands: tuple[Any, ...]) -> Tensor:
    """A tensor that takes part in type promotion as the number did, at full precision where that is possible."""
    other = next((each for each in reversed(operands) if isinstance(each, Tensor)), None)
    with unobserved():
        tensor = torch.tensor(number, dtype=_NUMBERS[type(number)], device="cpu")
        if other is not None and torch.result_type(other, tensor) != torch.result_type(other, number):
            return tensor.to(torch.result_type(other, number))
    return tensor
