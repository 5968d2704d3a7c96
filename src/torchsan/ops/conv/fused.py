"""A convolution through the compiled loops: their buffers, their threads and their autograd node."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.ops.conv.geometry import Window
from torchsan.ops.conv.recompute import CHANGED, KernelFn
from torchsan.ops.conv.tiled import convolve_tiled
from torchsan.ops.eager import is_plain
from torchsan.ops.fused import NotFusable
from torchsan.ops.fused.build import run_together, shares
from torchsan.ops.fused.lanes import lane_count, register_width
from torchsan.ops.fused.programs import backward_loop, forward_loop, terms_loop
from torchsan.ops.fused.tracing import ScalarSwap, Trace, trace
from torchsan.trace.introspection import is_transformed, is_zero_tensor


class _Call(NamedTuple):
    """The arguments of a fused convolution that are not tensors."""

    window: Window
    kernel_fn: KernelFn
    traced: Trace  # without its scalars, which autograd keeps
    reduce: str
    padding_value: float


def convolve_fused(
    x: Tensor, weight: Tensor, window: Window, kernel_fn: KernelFn, traced: Trace, reduce: str, padding_value: float
) -> Tensor:
    call = _Call(window, kernel_fn, traced._replace(scalars=[]), "sum" if reduce == "mean" else reduce, padding_value)
    out: Tensor = _Fused.apply(call, x, weight, *traced.scalars)  # type: ignore[no-untyped-call]
    return out.div_(math.prod(weight.shape[1:])) if reduce == "mean" else out


class _Fused(torch.autograd.Function):
    """The autograd function that runs the compiled forward and backward loops of a convolution."""

    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, weight: Tensor, *scalars: Tensor) -> Tensor:
        ctx.call = call
        job = _Job(call, x, weight, scalars)
        # Not `empty`: tools that follow the dispatcher never see the loop's writes, and would report the reads.
        out = x.new_zeros(x.shape[0], weight.shape[0], *job.output_sizes)
        filters = _dense_copy(weight)
        job.add_terms(filters, backward=False)
        calls = [(*job.arguments(*part), filters, out) for part in job.parts]
        run_together(forward_loop(call.traced.tape, call.reduce), calls)
        # Backward finds the winners of max and min by their value; a copy leaves the caller free to write.
        winners = out.clone() if call.reduce != "sum" and call.traced.tape.gradients else None
        ctx.save_for_backward(winners, x, weight, *scalars)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        winners, x, weight, *scalars = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]
        if is_zero_tensor(grad):  # from `sgn`, for one; it has no memory for the loop to read
            grad = x.new_zeros(grad.shape)
        if torch.is_grad_enabled() or is_transformed() or not is_plain(grad) or _has_other_derivative(ctx.call):
            return None, *_differentiable_backward(ctx.call, [x, weight, *scalars], wanted, grad)
        grad_x, grad_weight, grad_scalars = _Job(ctx.call, x, weight, scalars).backward(winners, grad, wanted[0])
        found = iter(grad_scalars)
        return None, grad_x, grad_weight, *[next(found) if want else None for want in wanted[2:]]


def _has_other_derivative(call: _Call) -> bool:
    """Whether a custom Function in the kernel would now compute another gradient than when it was traced."""
    if not call.traced.has_custom_backward:
        return False
    try:
        with torch.enable_grad():
            now = trace(call.kernel_fn, call.traced.tape.dtype)
    except NotFusable:
        return True
    return (now.tape, now.numbers) != (call.traced.tape, call.traced.numbers)


def _dense_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _offsets(sizes: Sequence[int], steps: list[int]) -> Tensor:
    """The offsets of a grid's points, in row-major order."""
    offsets = torch.zeros((), dtype=torch.int64, device="cpu")
    for size, step in zip(sizes, steps, strict=True):
        offsets = offsets[..., None] + torch.arange(0, size * step, step, device="cpu")
    return offsets.flatten()


class _Job:
    """What both loops read. x is padded, with its channels first: a run of patches covers one stretch of each."""

    def __init__(self, call: _Call, x: Tensor, weight: Tensor, scalars: Sequence[Tensor]) -> None:
        self.call, self.weight = call, weight
        window = call.window
        padded = window.padded_sizes(x.shape[2:])
        self.output_sizes = window.output_sizes(padded)
        self.x = x.new_full((x.shape[1], x.shape[0], *padded), call.padding_value)
        self.inside = self.x.transpose(0, 1)
        for dim, (low, _) in enumerate(window.padding, start=2):
            self.inside = self.inside.narrow(dim, low, x.shape[dim])
        self.inside.copy_(x)
        self.scalars = self.x.new_tensor([*map(float, scalars), *call.traced.numbers])

        steps = [math.prod(padded[dim + 1 :]) for dim in range(len(padded))]
        self.origins = _offsets(self.output_sizes, [a * b for a, b in zip(steps, window.stride, strict=True)])
        self.tap_steps = [a * b for a, b in zip(steps, window.dilation, strict=True)]
        self.sample_size, self.positions = math.prod(padded), len(self.origins)
        self.taps = self._taps(x.shape[0] * self.sample_size)
        self.filters, self.size = weight.shape[0] // window.groups, math.prod(weight.shape[1:])
        self.lanes = lane_count(x.dtype)
        count = x.shape[0] * self.positions
        self.parts = shares(count, self.lanes, count * weight.numel())

    def add_terms(self, filters: Tensor, backward: bool) -> None:
        """After the scalars, put a row for each element of `filters`, with what depends on it alone."""
        if found := terms_loop(self.call.traced.tape, backward):
            loop, count = found
            table = filters.new_zeros(filters.numel() * count)
            loop(self.scalars, filters, filters.numel(), self._rows(1), table)
            self.scalars = torch.cat([self.scalars, table])

    def arguments(self, first: int, last: int) -> tuple[Tensor | int, ...]:
        """Those that both loops begin with, and scratch memory for one thread."""
        sizes = (self.sample_size, self.positions, self.call.window.groups, self.filters, self.size)
        scratch = (self.taps.new_empty(2 * self.lanes), self._rows(self.size), self._rows(1))
        return (self.x, self.scalars, self.origins, self.taps, *sizes, *scratch, first, last)

    def backward(self, winners: Tensor | None, grad: Tensor, for_x: bool) -> tuple[Tensor | None, Tensor, Tensor]:
        tape, x, weight = self.call.traced.tape, self.x, self.weight
        filters = _dense_copy(weight.reshape(self.call.window.groups, self.filters, self.size).mT)
        self.add_terms(filters, backward=True)
        grad = grad.resolve_neg().contiguous()
        out = grad if winners is None else winners.contiguous()  # a saved-tensor hook may have changed its layout
        width, scalar_count = register_width(x.dtype), len(tape.gradients) - 2
        room = math.ceil(self.filters / width) * width
        # Neighbouring threads reach the same elements of x, so each sums into a stretch of its own.
        stretches = [self._stretch(*part) for part in self.parts]
        grad_xs = [x.new_zeros(len(x), end - start if for_x else 0) for start, end in stretches]
        grad_weights = x.new_zeros(len(self.parts), weight.numel() + room, dtype=torch.float64)
        grad_scalars = x.new_zeros(len(self.parts), scalar_count, room, dtype=torch.float64)
        calls = []
        for k, ((first, last), (start, end)) in enumerate(zip(self.parts, stretches, strict=True)):
            scratch = self._rows(self.filters), self._rows(self.filters), self._mask((last - first) % self.lanes)
            folded = x.new_zeros(1 + scalar_count, room, width)
            results = int(for_x), grad_xs[k], self._taps(end - start) - start, grad_weights[k], grad_scalars[k]
            calls.append((*self.arguments(first, last), filters, out, grad, *scratch, folded, room, *results))
        run_together(backward_loop(tape, self.call.reduce), calls)

        grad_x = None
        if for_x:
            x.zero_()  # the padded copy has served, and now collects its gradient
            for (start, end), part in zip(stretches, grad_xs, strict=True):
                x.flatten(1)[:, start:end].add_(part)
            grad_x = _dense_copy(self.inside)
        grad_weight = grad_weights.sum(0)[:-room].view(filters.shape).mT.to(x.dtype).reshape(weight.shape)
        return grad_x, grad_weight, grad_scalars.sum((0, 2)).to(x.dtype)

    def _taps(self, channel_step: int) -> Tensor:
        return _offsets([len(self.x), *self.call.window.kernel], [channel_step, *self.tap_steps])

    def _rows(self, count: int) -> Tensor:
        return self.x.new_empty(count * self.lanes)

    def _mask(self, live: int) -> Tensor:
        """All ones in the bits of the first `live` lanes."""
        integer = torch.int64 if self.x.dtype == torch.float64 else torch.int32
        return -(torch.arange(self.lanes, device="cpu") < live).to(integer)

    def _stretch(self, first: int, last: int) -> tuple[int, int]:
        """The range within each channel that the patches of these positions cover."""
        start, end = (
            k // self.positions * self.sample_size + int(self.origins[k % self.positions]) for k in (first, last - 1)
        )
        return start, end + int(self.taps[math.prod(self.call.window.kernel) - 1]) + 1


def _differentiable_backward(call: _Call, inputs: list[Tensor], wanted: Any, grad: Tensor) -> list[Tensor | None]:
    """For second derivatives and batched gradients: differentiate the tiled path, with the saved scalars."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        try:
            unchanged = trace(call.kernel_fn, call.traced.tape.dtype).forward == call.traced.forward
        except NotFusable:
            unchanged = False
        if not unchanged:
            raise RuntimeError(CHANGED)
        # Aliases of their own, or an input that was computed from another would be counted twice.
        x, weight, *scalars = inputs = [tensor.view_as(tensor) for tensor in inputs]

        def kernel_fn(x: Tensor, w: Tensor) -> Tensor:
            supply = iter(scalars)
            with ScalarSwap([x, w], lambda _: next(supply)):
                return call.kernel_fn(x, w)

        padded = call.window.pad(x, "zeros", call.padding_value)
        out = convolve_tiled(padded, weight, call.window, kernel_fn, call.reduce, recompute=False)
    if not out.requires_grad:
        return [None] * len(inputs)
    targets = [tensor for tensor, want in zip(inputs, wanted, strict=True) if want]
    found = iter(torch.autograd.grad(out, targets, grad, create_graph=create_graph, allow_unused=True))
    return [next(found) if want else None for want in wanted]
