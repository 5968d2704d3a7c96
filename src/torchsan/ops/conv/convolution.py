"""The interface of conv1d, conv2d and conv3d, and the choice among their three paths."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchsan.ops import fused
from torchsan.ops.conv.geometry import Sizes, Window, check_options, check_padding, check_reduction, check_tensors
from torchsan.ops.conv.recompute import KernelFn
from torchsan.ops.conv.tiled import convolve_tiled
from torchsan.ops.eager import describe, is_plain, require_tensor
from torchsan.trace.introspection import is_compiled_not_exported, is_transformed


@dataclass(frozen=True)
class Route:
    """Which path a convolution takes, `native`, `fused` or `tiled`, and why."""

    path: str
    reason: str

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class Convolution:
    """A convolution that computes `reduce(kernel_fn(x, w))` over each patch and filter.

        >>> x, weight = torch.ones(1, 1, 3, 3), torch.zeros(1, 1, 2, 2)
        >>> conv2d(x, weight, kernel_fn=lambda x, w: -(x - w).abs())
        tensor([[[[-4., -4.],
                  [-4., -4.]]]])

    The arguments up to `groups` are those of `torch.nn.functional.conv2d`.

    kernel_fn: any elementwise function of two tensors. Gradients also reach the parameters that it uses.
    reduce: "sum", "mean", "max" or "min". With None, `kernel_fn` gets whole patches and filters on the last
        axis, in shapes that broadcast, and reduces that axis itself.
    padding_mode, padding_value: as in `torch.nn.Conv2d`, with `padding_value` in place of the zeros.
    path: "tiled" or "fused" to insist on one. `conv2d.explain(...)` tells which one a call takes, and why.
    """

    def __init__(self, dims: int) -> None:
        self._dims = dims
        self.__name__ = f"conv{dims}d"

    def __repr__(self) -> str:
        return f"torchsan.{self.__name__}"

    def __call__(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        kernel_fn: KernelFn = torch.mul,
        reduce: str | None = "sum",
        padding_mode: str = "zeros",
        padding_value: float = 0,
        path: str = "auto",
    ) -> Tensor:
        options = _Options(kernel_fn, reduce, padding_mode, padding_value, path)
        window = self._check(options, x, weight, bias, stride, padding, dilation, groups)
        batch = x if x.ndim == weight.ndim else x[None]
        if _is_native(batch, weight, options):
            out = _convolve_native(batch, weight, bias, window, options)
        elif is_compiled_not_exported():
            # A graph break: the compiler would unroll the tiles, and the fused loops are faster than its own.
            out = torch.compiler.disable(_convolve)(batch, weight, bias, window, options)
        else:
            out = _convolve(batch, weight, bias, window, options)
        return out if batch is x else out[0]

    def explain(self, *args: Any, **kwargs: Any) -> Route:
        """The path that a call with these arguments takes, and why. Nothing is compiled or convolved.

        >>> print(conv2d.explain(torch.ones(1, 1, 3, 3), torch.ones(1, 1, 2, 2), path="tiled"))
        tiled: path='tiled' asks for it
        """
        bound = inspect.signature(self.__call__).bind(*args, **kwargs)
        bound.apply_defaults()
        options = _Options(**bound.kwargs)
        self._check(options, *bound.args)
        x, weight = bound.args[:2]
        if _is_native(x, weight, options):
            return Route("native", f"kernel_fn is torch.mul, so this is torch.nn.functional.{self.__name__}")
        return _route(*_promoted(x, weight), options)[0]

    def _check(self, options: "_Options", x: Tensor, weight: Tensor, bias: Any, *window_arguments: Any) -> Window:
        """Raise for any wrong argument. `window_arguments` are the stride, the padding, the dilation and the groups."""
        dims = self._dims
        require_tensor(self.__name__, "x", x)
        require_tensor(self.__name__, "weight", weight)
        if bias is not None:
            require_tensor(self.__name__, "bias", bias)
        try:
            check_options(options.kernel_fn, options.reduce, options.padding_mode, options.padding_value, options.path)
            if x.ndim not in (dims + 1, dims + 2):
                raise ValueError(f"x must have {dims + 2} dimensions, or {dims + 1} without a batch")
            if weight.ndim != dims + 2:
                raise ValueError(f"weight must have {dims + 2} dimensions")
            if weight.shape[1] == 0 and options.reduce in ("max", "min"):
                raise ValueError(f"reduce={options.reduce!r} has no value without channels")
            window = Window.of(dims, weight.shape[2:], *window_arguments)
            check_tensors(x if x.ndim == dims + 2 else x[None], weight, bias, window)
            check_padding(x, window, options.padding_mode, options.padding_value)
            check_reduction(x.dtype, options.reduce)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self.__name__}: {error} (x is {describe(x)}, weight is {describe(weight)})") from None
        return window


@dataclass
class _Options:
    """What a convolution computes on each patch, how it pads, and which path the caller has asked for."""

    kernel_fn: KernelFn
    reduce: str | None
    padding_mode: str
    padding_value: float
    path: str


def _is_native(x: Tensor, weight: Tensor, options: _Options) -> bool:
    linear = options.kernel_fn is torch.mul and options.reduce in ("sum", "mean")
    return linear and options.path == "auto" and weight.numel() > 0 and 0 not in x.shape[1:]


def _convolve_native(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, options: _Options) -> Tensor:
    padding = [low for low, _ in window.padding]
    if options.padding_mode != "zeros" or options.padding_value != 0 or any(a != b for a, b in window.padding):
        x, padding = window.pad(x, options.padding_mode, options.padding_value), [0] * len(padding)
    convolve: Callable[..., Tensor] = (F.conv1d, F.conv2d, F.conv3d)[len(padding) - 1]
    if options.reduce == "sum":
        return convolve(x, weight, bias, window.stride, padding, window.dilation, window.groups)
    out = convolve(x, weight, None, window.stride, padding, window.dilation, window.groups)
    return _add_bias(out / math.prod(weight.shape[1:]), bias)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, options: _Options) -> Tensor:
    x, weight = _promoted(x, weight)
    _, traced = _route(x, weight, options)
    if traced is None or options.padding_mode != "zeros":
        x = window.pad(x, options.padding_mode, options.padding_value)
        window = window.unpadded()
    if traced is None:
        return _add_bias(convolve_tiled(x, weight, window, options.kernel_fn, options.reduce), bias)
    from torchsan.ops.conv.fused import convolve_fused

    assert options.reduce is not None
    out = convolve_fused(x, weight, window, options.kernel_fn, traced, options.reduce, options.padding_value)
    return _add_bias(out, bias, in_place=True)


def _promoted(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """They differ only under autocast, whose elementwise operators also take the wider dtype."""
    dtype = torch.promote_types(x.dtype, weight.dtype)
    return x.to(dtype), weight.to(dtype)


def _add_bias(out: Tensor, bias: Tensor | None, in_place: bool = False) -> Tensor:
    if bias is None:
        return out
    bias = bias.to(out.dtype).reshape(bias.shape[0], *[1] * (out.ndim - 2))
    return out.add_(bias) if in_place else out + bias


def _route(x: Tensor, weight: Tensor, options: _Options) -> tuple[Route, Any]:
    """The route, and the trace if it is fused."""
    reason = _why_tiled(x, weight, options)
    if reason is None:
        from torchsan.ops.fused.tracing import trace

        try:
            traced = trace(options.kernel_fn, x.dtype)
            return Route("fused", "kernel_fn is elementwise, and each of its operators has a fused form"), traced
        except fused.NotFusable as refusal:
            reason = str(refusal)
    if options.path == "fused":
        raise ValueError(f"conv{weight.ndim - 2}d: path='fused' is not possible: {reason}")
    return Route("tiled", reason), None


def _why_tiled(x: Tensor, weight: Tensor, options: _Options) -> str | None:
    if options.path == "tiled":
        return "path='tiled' asks for it"
    if options.reduce is None:
        return "with reduce=None, kernel_fn is not elementwise"
    if is_transformed():
        return "a transform or an export has to follow each operation"
    if not x.is_cpu:
        return f"the fused loops run on the CPU, and x is on {x.device}"
    if x.dtype not in fused.DTYPES:
        return f"the fused loops take float32 and float64, not {x.dtype}"
    if not (is_plain(x) and is_plain(weight)):
        return "x or weight is not an ordinary dense tensor"
    if not (x.numel() and weight.numel()):
        return "x or weight is empty"
    return fused.why_unavailable()
