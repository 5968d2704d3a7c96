"""The sum of many tensors: its interface, its checks on `out`, and its one autograd node."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from torchsan.ops.eager import can_cast, describe, is_plain, require_tensor
from torchsan.ops.summation import RunningSum, SumSpec, accumulator_dtype, sum_by_stacking, sum_into
from torchsan.trace.introspection import is_transformed, is_view, version_counter


def add_n(tensors: Iterable[Tensor], out: Tensor | None = None) -> Tensor:
    """Add any number of tensors, with broadcasting and type promotion.

        >>> parts = [torch.ones(2), torch.ones(2), torch.tensor(0.5)]
        >>> add_n(parts)
        tensor([2.5000, 2.5000])
        >>> add_n(parts, out=parts[0]) is parts[0]
        True

    A generator is consumed as it comes. `out` may be, or overlap, any of the operands: the result is the sum of
    their values before the call. Half precision is accumulated in float32, and the graph gains one node.
    """
    if out is not None:
        require_tensor("add_n", "out", out)
    if not isinstance(tensors, Iterable):
        raise TypeError(f"add_n: tensors must be an iterable of tensors, not {type(tensors).__name__}")
    if is_transformed():
        return _add_one_by_one(tensors, out)
    if isinstance(tensors, (list, tuple)):
        if stacked := sum_by_stacking(tensors):
            total, operands = stacked
            return _deliver(total.spec, operands, total.write, out)
        if all(map(is_plain, tensors)):
            spec = SumSpec.of(tensors)
            operands = [tensor for tensor in tensors if tensor.requires_grad and torch.is_grad_enabled()]
            return _deliver(spec, operands, lambda into: sum_into(into, tensors, spec), out)
    return _add_as_they_come(tensors, out)


def _add_one_by_one(tensors: Iterable[Tensor], out: Tensor | None) -> Tensor:
    """With ordinary operations, for a compiler or a transform to follow."""
    spec = SumSpec()
    total = None
    for tensor in tensors:
        spec.include(tensor)
        dtype = accumulator_dtype(spec.dtype)
        total = tensor.to(dtype, copy=True) if total is None else total.to(dtype) + tensor.to(dtype)
    _check(spec, out)
    assert total is not None
    return total.to(spec.dtype) if out is None else out.copy_(total)


def _add_as_they_come(tensors: Iterable[Tensor], out: Tensor | None) -> Tensor:
    total = RunningSum()
    held = []
    for tensor in tensors:
        total.add(tensor)
        if tensor.requires_grad and torch.is_grad_enabled():
            held.append((total.spec.count - 1, tensor, version_counter(tensor)))
        del tensor  # before the next one is made
    for place, tensor, version in held:
        if tensor.grad_fn is not None and version_counter(tensor) != version:
            raise RuntimeError(
                f"add_n: tensors[{place}], {describe(tensor)}, requires grad and was written to after it was added, "
                "so its gradient would go astray; yield a clone of it"
            )
    return _deliver(total.spec, [tensor for _, tensor, _ in held], total.write, out)


def _check(spec: SumSpec, out: Tensor | None) -> None:
    if not spec.count:
        raise ValueError("add_n: tensors is empty, so the sum has no shape")
    if out is None:
        return
    if list(out.shape) != spec.shape:
        raise ValueError(f"add_n: out has shape {list(out.shape)}, but the sum has shape {spec.shape}")
    if not can_cast(spec.dtype, out.dtype):
        raise TypeError(f"add_n: out is {describe(out)}, which cannot hold a sum of {spec.dtype}")
    if out.device != spec.device:
        raise ValueError(f"add_n: out is on {out.device}, but the sum is on {spec.device}")
    if out.layout == torch.strided and any(out.shape[dim] > 1 and out.stride(dim) == 0 for dim in range(out.ndim)):
        raise ValueError(f"add_n: out, {describe(out)}, is expanded, so several of its elements share memory")


def _deliver(
    spec: SumSpec, operands: list[Tensor], write: Callable[[Tensor | None], Tensor], out: Tensor | None
) -> Tensor:
    """Have `write` put the sum into `out` or a new tensor, and link it to the operands that require grad."""
    _check(spec, out)
    if out is not None and out.is_inference() and not torch.is_inference_mode_enabled():
        # PyTorch would write first, and raise afterwards.
        raise RuntimeError(f"add_n: out, {describe(out)}, is an inference tensor, so write to it in inference mode")
    differentiable = out is not None and out.requires_grad and torch.is_grad_enabled()
    if not operands and not differentiable:
        return write(out)
    if out is not None and (is_view(out) or (out.is_leaf and out.requires_grad)):
        # Autograd may refuse this write. `copy_` asks first; a Function would ask once the values are gone.
        return out.copy_(_AddN.apply(None, write, *operands))  # type: ignore[no-untyped-call]
    result: Tensor = _AddN.apply(out, write, *operands)  # type: ignore[no-untyped-call]
    return result


class _AddN(torch.autograd.Function):
    """One autograd node for a whole sum. It saves no tensor, since a gradient needs only the shape of its operand."""

    @staticmethod
    def forward(ctx: Any, out: Tensor | None, write: Callable[[Tensor | None], Tensor], *operands: Tensor) -> Tensor:
        ctx.operands = [(operand.shape, operand.is_complex()) for operand in operands]
        result = write(out)
        if out is not None:
            ctx.mark_dirty(out)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = {}
        for shape, is_complex in set(ctx.operands):
            part = grad if is_complex or not grad.is_complex() else grad.real
            grads[shape, is_complex] = part if shape == grad.shape else part.sum_to_size(shape)
        # What `out` held before counts only where it is also an operand.
        overwritten = grad.new_zeros(()).expand(grad.shape) if ctx.needs_input_grad[0] else None
        return overwritten, None, *[grads[operand] for operand in ctx.operands]
