"""The arguments of a convolution, checked and in one form. Errors state a short fact; the caller adds the shapes."""

import numbers
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Sizes = int | Sequence[int]

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")
REDUCTIONS = ("sum", "mean", "max", "min", None)


class Window(NamedTuple):
    """How the kernel moves over the input. Each tuple has one entry per spatial dimension."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    groups: int

    @classmethod
    def of(
        cls, dims: int, kernel: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int
    ) -> "Window":
        kernel = _per_dimension("the kernel size", kernel, dims, least=1)
        stride = _per_dimension("stride", stride, dims, least=1)
        dilation = _per_dimension("dilation", dilation, dims, least=1)
        groups = count_of("groups", groups, least=1)
        if not isinstance(padding, str):
            totals = [2 * side for side in _per_dimension("padding", padding, dims, least=0)]
        elif padding == "valid":
            totals = [0] * dims
        elif padding != "same":
            raise ValueError(f"padding must be 'same', 'valid' or integers, not {padding!r}")
        elif any(step != 1 for step in stride):
            raise ValueError(f"padding='same' needs a stride of 1, not {list(stride)}")
        else:
            totals = [gap * (size - 1) for gap, size in zip(dilation, kernel, strict=True)]
        return cls(kernel, stride, dilation, tuple((total // 2, total - total // 2) for total in totals), groups)

    def spans(self) -> list[int]:
        return [gap * (size - 1) + 1 for gap, size in zip(self.dilation, self.kernel, strict=True)]

    def padded_sizes(self, sizes: Sequence[int]) -> list[int]:
        return [size + sum(sides) for size, sides in zip(sizes, self.padding, strict=True)]

    def output_sizes(self, padded: Sequence[int]) -> list[int]:
        return [(size - span) // step + 1 for size, span, step in zip(padded, self.spans(), self.stride, strict=True)]

    def unpadded(self) -> "Window":
        # Not `_replace`, which older releases of export cannot follow.
        return Window(self.kernel, self.stride, self.dilation, ((0, 0),) * len(self.padding), self.groups)

    def pad(self, x: Tensor, mode: str, value: float) -> Tensor:
        sides = [side for pair in reversed(self.padding) for side in pair]
        if not any(sides):
            return x
        return F.pad(x, sides, value=value) if mode == "zeros" else F.pad(x, sides, mode)


def count_of(name: str, count: Any, least: int) -> int:
    """`count` as a Python integer."""
    if not (isinstance(count, int) or hasattr(count, "__index__")) or count < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {count!r}")
    return operator.index(count)


def _per_dimension(name: str, sizes: Any, dims: int, least: int) -> tuple[int, ...]:
    try:
        values = [operator.index(size) for size in (sizes if isinstance(sizes, Iterable) else [sizes])]
    except TypeError:
        raise TypeError(f"{name} must be one integer or {dims}, not {sizes!r}") from None
    if len(values) not in (1, dims) or min(values) < least:
        raise ValueError(f"{name} must be one integer or {dims}, each at least {least}, not {sizes!r}")
    return tuple(values * (dims // len(values)))


def check_options(kernel_fn: Any, reduce: Any, padding_mode: Any, padding_value: Any, path: Any) -> None:
    if not callable(kernel_fn):
        raise TypeError(f"kernel_fn must be callable, not {type(kernel_fn).__name__}")
    for name, value, choices in (
        ("reduce", reduce, REDUCTIONS),
        ("padding_mode", padding_mode, PADDING_MODES),
        ("path", path, ("auto", "fused", "tiled")),
    ):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    if not isinstance(padding_value, (int, float, numbers.Real)):
        raise TypeError(f"padding_value must be a number, not {type(padding_value).__name__}")
    if padding_value != 0 and padding_mode != "zeros":
        raise ValueError(f"padding_value has no use with padding_mode={padding_mode!r}")


def check_tensors(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window) -> None:
    """`x` has its batch dimension here."""
    if x.shape[1] != weight.shape[1] * window.groups:
        raise ValueError(
            f"x has {x.shape[1]} channels, but weight and groups={window.groups} need {weight.shape[1] * window.groups}"
        )
    if weight.shape[0] % window.groups:
        raise ValueError(f"groups={window.groups} does not divide the {weight.shape[0]} filters of weight")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {list(bias.shape)}, but must have one number for each filter")
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None and tensor.device != x.device:
            raise ValueError(f"{name} is on {tensor.device}, but x is on {x.device}")
        if tensor is not None and tensor.dtype != x.dtype and not _is_autocast(x):
            raise TypeError(f"{name} is {tensor.dtype}, but x is {x.dtype}")
    padded = window.padded_sizes(x.shape[2:])
    if min(window.output_sizes(padded)) < 1:
        raise ValueError(f"the kernel spans {window.spans()}, which is more than the padded x, {padded}")


def _is_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def check_padding(x: Tensor, window: Window, mode: str, value: float) -> None:
    if value != 0 and not (x.is_floating_point() or x.is_complex()):
        low, high = (0, 1) if x.dtype == torch.bool else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
        if not low <= value <= high or value != int(value):
            raise ValueError(f"padding_value is {value}, which the dtype of x cannot hold")
    if mode in ("reflect", "circular"):
        for size, sides in zip(x.shape[-len(window.padding) :], window.padding, strict=True):
            most = size - 1 if mode == "reflect" else size
            if max(sides) > most:
                raise ValueError(f"padding is {max(sides)}, but padding_mode={mode!r} takes {most} at most from {size}")


def check_reduction(dtype: torch.dtype, reduce: str | None) -> None:
    if reduce == "mean" and not (dtype.is_floating_point or dtype.is_complex):
        raise TypeError("reduce='mean' gives fractions, which the dtype of x cannot hold")
    if reduce in ("max", "min") and dtype.is_complex:
        raise TypeError(f"reduce={reduce!r} needs an order, and complex numbers have none")
