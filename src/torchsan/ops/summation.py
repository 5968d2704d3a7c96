"""The arithmetic of `add_n`, without autograd: three ways to add, each in little memory.

- Small operands cost a call each, so they are stacked, hundreds to a call.
- Large operands cost memory traffic, so they are added block by block, and each is read once.
- A stream is added to one accumulator as it comes.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from torchsan.ops import fused
from torchsan.ops.eager import can_cast, describe, is_plain

_STACK_ELEMENTS = 28_000  # two copies of a stack fit in 1 MB in any dtype
_BLOCK_BYTES = 320_000  # stays in the cache; a block and the casts of two more fit in 1 MB
_OPERANDS_AT_ONCE = 32  # bounds the number of views
_FUSE_BYTES = 16_000_000  # less than this does not repay loading numba

_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
    # A later operand may promote the sum, and it must not have wrapped around by then.
    **dict.fromkeys([torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32], torch.int64),
}


def accumulator_dtype(dtype: torch.dtype) -> torch.dtype:
    return _WIDER.get(dtype, dtype)


class SumSpec:
    """The shape, dtype and device of the sum of the operands so far."""

    def __init__(self) -> None:
        self.count = 0
        self.shape: list[int] = []
        self.device = torch.device("cpu")
        self.dtype = torch.bool
        self._of_arrays = self._of_scalars = torch.bool

    @classmethod
    def of(cls, tensors: Iterable[Tensor]) -> "SumSpec":
        spec = cls()
        for tensor in tensors:
            spec.include(tensor)
        return spec

    def include(self, tensor: Tensor, dtype: torch.dtype | None = None) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"add_n: tensors[{self.count}] must be a tensor, not {type(tensor).__name__}")
        # As everywhere in PyTorch, a scalar on the CPU may join tensors on any device.
        if tensor.device != self.device and (tensor.ndim or not tensor.is_cpu):
            if self.shape or self.device.type != "cpu":
                raise ValueError(f"add_n: tensors[{self.count}] is on {tensor.device}, those before on {self.device}")
            self.device = tensor.device
        if list(tensor.shape) != self.shape:
            self._broadcast(tensor)
        self._promote(dtype or tensor.dtype, tensor.ndim)
        self.count += 1

    def _broadcast(self, tensor: Tensor) -> None:
        ours = [1] * (tensor.ndim - len(self.shape)) + self.shape
        theirs = [1] * (len(self.shape) - tensor.ndim) + list(tensor.shape)
        if any(a != b and a != 1 and b != 1 for a, b in zip(ours, theirs, strict=True)):
            raise ValueError(
                f"add_n: tensors[{self.count}] is {describe(tensor)}, "
                f"which does not broadcast with the shape {self.shape} of those before"
            )
        self.shape = [b if a == 1 else a for a, b in zip(ours, theirs, strict=True)]

    def _promote(self, dtype: torch.dtype, ndim: int) -> None:
        """PyTorch's rule: a tensor of no dimensions can raise the kind of the result, but not its precision."""
        if ndim:
            self._of_arrays = torch.promote_types(self._of_arrays, dtype)
        else:
            self._of_scalars = torch.promote_types(self._of_scalars, dtype)
        if can_cast(self._of_scalars, self._of_arrays):
            self.dtype = self._of_arrays
        elif self._of_arrays.is_floating_point:
            self.dtype = torch.promote_types(self._of_arrays, torch.complex32)
        else:
            self.dtype = self._of_scalars


class RunningSum:
    """One accumulator, which grows when an operand needs another shape or dtype."""

    def __init__(self) -> None:
        self.spec = SumSpec()
        self._total: Tensor

    def add(self, tensor: Tensor, stands_for: torch.dtype | None = None) -> None:
        """`stands_for` marks a partial sum of operands of that dtype, which the accumulator may take over."""
        spec = self.spec
        spec.include(tensor, stands_for)
        tensor, dtype = tensor.detach(), accumulator_dtype(spec.dtype)
        if spec.count == 1:
            self._total = tensor.to(dtype, copy=stands_for is None)
        elif not (is_plain(tensor) and is_plain(self._total)):  # sparse, or a subclass with its own rules
            dense_first = (self._total, tensor) if self._total.layout == torch.strided else (tensor, self._total)
            self._total = torch.add(*[term.to(dtype) for term in dense_first])
        else:
            total = self._total
            if list(total.shape) != spec.shape or total.dtype != dtype or total.device != spec.device:
                total = self._total = torch.empty(spec.shape, dtype=dtype, device=spec.device).copy_(total)
            if tensor.dtype == dtype or not total.is_cpu:
                total.add_(tensor)
            else:  # the CPU would first cast the whole operand
                for block in _blocks(spec.shape, dtype):
                    total[block].add_(tensor.expand(spec.shape)[block])

    def write(self, out: Tensor | None) -> Tensor:
        return self._total.to(self.spec.dtype) if out is None else out.copy_(self._total)


def sum_by_stacking(tensors: list[Tensor] | tuple[Tensor, ...]) -> tuple[RunningSum, list[Tensor]] | None:
    """Their sum, and those that require grad; or None unless they are small, and of one shape and device.

    Even one look at each operand from Python would cost a fifth of the time, so `stack` does the checking.
    """
    if not (tensors and is_plain(first := tensors[0]) and first.numel() * 8 <= _STACK_ELEMENTS):
        return None
    total, operands = RunningSum(), []
    step = min(_STACK_ELEMENTS // max(first.numel(), 1), 1024)
    for start in range(0, len(tensors), step):
        chunk = tensors[start : start + step]
        if not (is_plain(chunk[0]) and chunk[0].shape == first.shape and chunk[0].device == first.device):
            return None
        try:
            stack = torch.stack(chunk)
        except (RuntimeError, TypeError):
            return None
        if not is_plain(stack):
            return None
        if stack.requires_grad:
            operands += [tensor for tensor in chunk if tensor.requires_grad]
            stack = stack.detach()
        total.add(stack.sum(0, dtype=accumulator_dtype(stack.dtype)), stack.dtype)
        del stack
    return total, operands


def sum_into(out: Tensor | None, tensors: Sequence[Tensor], spec: SumSpec) -> Tensor:
    """Write the sum into `out`, or into a new tensor."""
    if out is None:
        model = next((tensor for tensor in tensors if list(tensor.shape) == spec.shape), None)
        if model is None:
            out = torch.empty(spec.shape, dtype=spec.dtype, device=spec.device)
        else:  # with its memory format
            out = torch.empty_like(model, dtype=spec.dtype, device=spec.device)
    dtype = accumulator_dtype(spec.dtype)
    aliases = [place for place, tensor in enumerate(tensors) if not is_plain(out) or _may_overlap(out, tensor)]
    if out.is_cpu and is_plain(out) and all(_same_elements(out, tensors[place]) for place in aliases):
        # Each block of `out` is written after its last read.
        if _can_fuse(out, tensors):
            from torchsan.ops.fused.summation import add_into

            add_into(out, tensors)
        elif aliases in ([], [0]) and out.dtype == dtype and _have_one_layout(out, tensors):
            _add_in_out(out, tensors)
        else:
            _add_by_blocks(out, tensors, dtype)
    elif out.dtype == dtype and aliases in ([], [0]) and (not aliases or _same_elements(out, tensors[0])):
        out.copy_(tensors[0])
        for tensor in tensors[1:]:
            out.add_(tensor)
    else:
        out.copy_(sum_into(torch.empty(spec.shape, dtype=dtype, device=spec.device), tensors, spec))
    return out


def _add_in_out(out: Tensor, tensors: Sequence[Tensor]) -> None:
    """Each block of `out` is its own accumulator. That spares two copies, and `split` is cheaper than slices."""
    size = torch.get_num_threads() * _BLOCK_BYTES // out.itemsize  # each thread has a cache of its own
    totals = _flat(out).split(size)
    for start in range(0, len(tensors), _OPERANDS_AT_ONCE):
        columns = [_flat(tensor).split(size) for tensor in tensors[start : start + _OPERANDS_AT_ONCE]]
        for total, first, *rest in zip(totals, *columns, strict=True):
            if start:
                total.add_(first)
            elif total.data_ptr() != first.data_ptr():
                total.copy_(first)
            for part in rest:
                total.add_(part)


def _flat(tensor: Tensor) -> Tensor:
    """A dense tensor's elements, in the order of its memory. It shares the tensor's version counter."""
    return tensor.detach().as_strided((tensor.numel(),), (1,))


def _add_by_blocks(out: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype) -> None:
    shape = out.shape
    for block in _blocks(shape, dtype):
        parts = ((tensor if tensor.shape == shape else tensor.expand(shape))[block] for tensor in tensors)
        total = next(parts).to(dtype, copy=True)
        for part in parts:
            total.add_(part)
        out[block].copy_(total)


def _blocks(shape: Sequence[int], dtype: torch.dtype) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cover `shape` in pieces of at most `_BLOCK_BYTES`."""
    limit = _BLOCK_BYTES // dtype.itemsize
    if math.prod(shape) <= limit:
        yield ()
        return
    dim = next(dim for dim in range(len(shape)) if math.prod(shape[dim + 1 :]) <= limit)
    step = limit // math.prod(shape[dim + 1 :])
    for outer in itertools.product(*map(range, shape[:dim])):
        for start in range(0, shape[dim], step):
            yield (*outer, slice(start, start + step))


def _extent(tensor: Tensor) -> tuple[int, int]:
    """Its first address, and the one after its last. Two storages can share memory, so storages would not tell."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    (a_start, a_end), (b_start, b_end) = _extent(a), _extent(b)
    return a.numel() > 0 and a_start < b_end and b_start < a_end


def _same_elements(a: Tensor, b: Tensor) -> bool:
    return (a.data_ptr(), a.shape, a.stride(), a.itemsize) == (b.data_ptr(), b.shape, b.stride(), b.itemsize)


def _have_one_layout(out: Tensor, tensors: Sequence[Tensor]) -> bool:
    """Whether all are dense and alike, so that their memory can be added element by element."""
    layout = (out.dtype, out.shape, out.stride())
    return (
        out.permute(sorted(range(out.ndim), key=out.stride, reverse=True)).is_contiguous()
        and not any(tensor.is_neg() or tensor.is_conj() for tensor in [out, *tensors])
        and all((tensor.dtype, tensor.shape, tensor.stride()) == layout for tensor in tensors)
    )


def _can_fuse(out: Tensor, tensors: Sequence[Tensor]) -> bool:
    return (
        out.nbytes * len(tensors) >= _FUSE_BYTES
        and out.dtype in fused.DTYPES
        and _have_one_layout(out, tensors)
        and fused.why_unavailable() is None
    )
