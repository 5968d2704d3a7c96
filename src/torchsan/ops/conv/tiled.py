"""A convolution with any kernel function, on any device: ordinary operations on one tile of patches at a time."""

import functools
import math

import torch
from torch import Tensor

from torchsan.ops.conv.geometry import Window
from torchsan.ops.conv.recompute import KernelFn, Recomputed
from torchsan.ops.eager import can_cast, describe, is_plain
from torchsan.trace.introspection import is_transformed

# Pairs of x and w in a tile. A CPU wants its temporaries in the cache; other devices want few launches.
_CPU_PAIRS = 1 << 19
_DEVICE_PAIRS = 1 << 25
_FAN_OUT = 16  # the backward of each piece fills a gradient the size of the whole, so cut in several levels


def convolve_tiled(
    x: Tensor, weight: Tensor, window: Window, kernel_fn: KernelFn, reduce: str | None, recompute: bool = True
) -> Tensor:
    """`x` is padded already. With `recompute`, backward makes each tile's temporaries again."""
    filters = weight.reshape(window.groups, weight.shape[0] // window.groups, math.prod(weight.shape[1:]))
    recompute = recompute and torch.is_grad_enabled() and not is_transformed() and is_plain(x)
    most = max(1, (_CPU_PAIRS if x.is_cpu else _DEVICE_PAIRS) // max(1, weight.numel()))
    tile = functools.partial(_tile, window, reduce)
    run = Recomputed(tile) if recompute else tile

    def cover(part: Tensor) -> Tensor:
        counts = [part.shape[0], *window.output_sizes(part.shape[2:])]
        if math.prod(counts) <= most:
            return run(part, filters, kernel_fn)
        axis = next(axis for axis, count in enumerate(counts) if count > 1)
        fits = max(1, most // math.prod(counts[axis + 1 :]))
        step = fits * math.ceil(counts[axis] / (fits * _FAN_OUT))
        if axis == 0:
            return torch.cat([cover(piece) for piece in part.split(step)])
        stride, span = window.stride[axis - 1], window.spans()[axis - 1]
        pieces = (
            part.narrow(axis + 1, start * stride, (min(step, counts[axis] - start) - 1) * stride + span)
            for start in range(0, counts[axis], step)
        )
        return torch.cat([cover(piece) for piece in pieces], axis + 1)

    return cover(x).contiguous()


def _tile(window: Window, reduce: str | None, x: Tensor, filters: Tensor, kernel_fn: KernelFn) -> Tensor:
    groups, per_group, size = filters.shape
    counts = [x.shape[0], *window.output_sizes(x.shape[2:])]
    for dim, (span, stride, gap) in enumerate(zip(window.spans(), window.stride, window.dilation, strict=True)):
        x = x.unfold(dim + 2, span, stride)
        x = x[..., ::gap] if gap > 1 else x
    # Always copies, so that a kernel function that works in place reaches neither the caller's tensors nor other tiles.
    patches = x.movedim(1, len(counts))
    patches = patches.clone() if patches.is_contiguous() else patches.contiguous()
    patches, filters = patches.reshape(math.prod(counts), groups, 1, size), filters.clone()
    shape = (math.prod(counts), groups, per_group)
    if reduce is None:
        result = _checked(kernel_fn(patches, filters[None]), shape, "reduce the last axis, as reduce=None", x)
    else:
        pairs = kernel_fn(patches.expand(*shape, size), filters.expand(*shape, size))
        pairs = _checked(pairs, (*shape, size), f"be elementwise, as reduce={reduce!r}", x)
        result = getattr(pairs, {"max": "amax", "min": "amin"}.get(reduce, reduce))(-1).to(x.dtype)
    return result.reshape(*counts, groups * per_group).movedim(-1, 1)


def _checked(result: object, shape: tuple[int, ...], duty: str, x: Tensor) -> Tensor:
    if not isinstance(result, Tensor):
        raise TypeError(f"kernel_fn must return a tensor, not {type(result).__name__}")
    if result.shape != shape:
        raise ValueError(f"kernel_fn must {duty}: it returned {describe(result)}, not the shape {list(shape)}")
    if not can_cast(result.dtype, x.dtype):
        raise TypeError(f"kernel_fn returned {result.dtype}, which the {x.dtype} of x cannot hold")
    return result.to(x.dtype)
