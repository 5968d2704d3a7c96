"""Whether tensors are what they seem: values in memory, not stand-ins of a compiler or a transform."""

import torch
from torch import Tensor

from torchsan.trace.introspection import has_memory, is_transformed

PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})


def is_plain(tensor: Tensor) -> bool:
    """Is this an ordinary dense tensor with memory of its own?"""
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)
        and has_memory(tensor)
    )


def can_inspect(tensor: Tensor) -> bool:
    """May Python branch on its values, without breaking a trace or waiting for a device?"""
    return not is_transformed() and tensor.is_cpu and is_plain(tensor)


def can_cast(source: torch.dtype, target: torch.dtype) -> bool:
    """`torch.can_cast`, which a strict export cannot follow in some releases."""
    return _category(source) <= _category(target)


def _category(dtype: torch.dtype) -> int:
    if dtype.is_complex:
        return 3
    if dtype.is_floating_point:
        return 2
    return 0 if dtype == torch.bool else 1


def describe(tensor: Tensor) -> str:
    """`float32[2, 3]`, for messages."""
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def require_tensor(function: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{function}: {name} must be a tensor, not {type(value).__name__}")
