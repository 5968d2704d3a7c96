"""torchsan's operations as layers."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchsan.ops import conv as _conv
from torchsan.ops.conv import convolution as _convolution
from torchsan.ops.conv import geometry as _geometry
from torchsan.ops.eager import describe as _describe
from torchsan.ops.select import index_select as _index_select
from torchsan.ops.select import line_index as _line_index

__all__ = ["IndexSelect", "KernelConv1d", "KernelConv2d", "KernelConv3d"]

# Not class attributes: older releases of torch.compile cannot call an object that a module's class holds.
_CONVOLUTIONS = {1: _conv.conv1d, 2: _conv.conv2d, 3: _conv.conv3d}
_OPTIONS = ("stride", "padding", "dilation", "groups", "kernel_fn", "reduce", "padding_mode", "padding_value", "path")


class IndexSelect(torch.nn.Module):
    """`torchsan.index_select` with a fixed index.

        >>> IndexSelect(1, [-1, 0])(torch.tensor([[1, 2, 3]]))
        tensor([[3, 1]])

    Unless it is a slice, the index is a buffer: it follows `.to()`, and is in the state dict.
    """

    index: Tensor | slice

    def __init__(self, dim: int, index: Any) -> None:
        super().__init__()
        self.dim = dim
        self._mask_length: int | None = None
        if isinstance(index, slice):
            self.index = index
            return
        try:
            positions, self._mask_length = _line_index(index)
        except (IndexError, TypeError) as error:
            raise type(error)(f"IndexSelect: {error}") from None
        device = positions.device if isinstance(index, Tensor) else torch.get_default_device()
        self.register_buffer("index", positions.to(device, copy=True))

    def forward(self, x: Tensor) -> Tensor:
        length = self._mask_length
        if length is not None and -x.ndim <= self.dim < x.ndim and x.shape[self.dim] != length:
            raise IndexError(f"IndexSelect: index is a mask of {length} for dim {self.dim}, but x is {_describe(x)}")
        return _index_select(x, self.dim, self.index)

    def extra_repr(self) -> str:
        index = self.index
        if isinstance(index, Tensor):
            return f"dim={self.dim}, index={_describe(index) if len(index) > 10 or index.is_meta else index.tolist()}"
        return f"dim={self.dim}, index={index}"


class _KernelConv(torch.nn.Module):
    """The parameters and the forward pass that the three kernel convolutions share. A subclass sets `_dims`."""

    _dims: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _geometry.Sizes,
        stride: _geometry.Sizes = 1,
        padding: _geometry.Sizes | str = 0,
        dilation: _geometry.Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        kernel_fn: Callable[[Tensor, Tensor], Tensor] = torch.mul,
        reduce: str | None = "sum",
        padding_value: float = 0,
        path: str = "auto",
    ) -> None:
        super().__init__()
        try:
            _geometry.check_options(kernel_fn, reduce, padding_mode, padding_value, path)
            window = _geometry.Window.of(self._dims, kernel_size, stride, padding, dilation, groups)
            groups = window.groups
            in_channels = _geometry.count_of("in_channels", in_channels, least=0)
            out_channels = _geometry.count_of("out_channels", out_channels, least=0)
            for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
                if channels % groups:
                    raise ValueError(f"{name} must be a multiple of groups={groups}, not {channels!r}")
        except (TypeError, ValueError) as error:
            raise type(error)(f"{type(self).__name__}: {error}") from None
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = window.kernel, window.stride, window.dilation
        self.padding = padding if isinstance(padding, str) else tuple(side for side, _ in window.padding)
        self.padding_mode, self.padding_value = padding_mode, padding_value
        self.kernel_fn, self.reduce, self.path = kernel_fn, reduce, path
        shape = (out_channels, in_channels // groups, *window.kernel)
        self.weight = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias: torch.nn.Parameter | None
        self.register_parameter("bias", torch.nn.Parameter(self.weight.new_empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias as PyTorch's convolutions do."""
        bound = 1 / math.sqrt(max(1, math.prod(self.weight.shape[1:])))
        torch.nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            torch.nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        return _CONVOLUTIONS[self._dims](x, self.weight, self.bias, **self._options())

    def explain(self, x: Tensor) -> _convolution.Route:
        """The path that `self(x)` takes, and why."""
        return _CONVOLUTIONS[self._dims].explain(x, self.weight, self.bias, **self._options())

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}

    def extra_repr(self) -> str:
        ones, zeros = (1,) * self._dims, (0,) * self._dims
        defaults = (ones, zeros, ones, 1, torch.mul, "sum", "zeros", 0, "auto")
        parts = [f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"]
        for (name, value), default in zip(self._options().items(), defaults, strict=True):
            if value != default and not isinstance(value, torch.nn.Module):
                parts.append(f"{name}={getattr(value, '__name__', None) or repr(value)}")
        if self.bias is None:
            parts.append("bias=False")
        return ", ".join(parts)


class KernelConv1d(_KernelConv):
    """`torch.nn.Conv1d` with the product and the reduction of `torchsan.conv1d`.

    >>> KernelConv1d(2, 4, 3, kernel_fn=torch.add, reduce="max")(torch.ones(1, 2, 8)).shape
    torch.Size([1, 4, 6])
    """

    _dims = 1


class KernelConv2d(_KernelConv):
    """`torch.nn.Conv2d` with the product and the reduction of `torchsan.conv2d`.

        >>> KernelConv2d(2, 4, 3, kernel_fn=lambda x, w: -(x - w).abs())(torch.ones(1, 2, 8, 8)).shape
        torch.Size([1, 4, 6, 6])

    A `kernel_fn` that is a module becomes a submodule, so its parameters train and move with the layer's.
    """

    _dims = 2


class KernelConv3d(_KernelConv):
    """`torch.nn.Conv3d` with the product and the reduction of `torchsan.conv3d`.

    >>> KernelConv3d(2, 4, 3, kernel_fn=torch.add, reduce="max")(torch.ones(1, 2, 4, 4, 4)).shape
    torch.Size([1, 4, 2, 2, 2])
    """

    _dims = 3
