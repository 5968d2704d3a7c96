"""Select and swap along one dimension, with the indices that Python programmers write."""

from typing import Any

import torch
from torch import Tensor

from torchsan.ops.eager import describe, require_tensor
from torchsan.ops.indices import ascending, check_mask, in_context, index_tensor, positions


def index_select(x: Tensor, dim: int, index: Any) -> Tensor:
    """Copy the entries of `x` at `index` along `dim`.

        >>> index_select(torch.tensor([[1, 2, 3], [4, 5, 6]]), 1, [-1, 0])
        tensor([[3, 1],
                [6, 4]])

    `index` is an integer, list, tuple, range, slice, NumPy array or tensor, of positions or of booleans.
    Negative positions count from the end. The result is never a view, and has as many dimensions as `x`.
    """
    require_tensor("index_select", "x", x)
    try:
        size = _size(x, dim)
        if isinstance(index, slice):
            forward, reverse = ascending(index, size)
            # Not `x[:, forward]`: older releases of export take each `:` for a bound on a dynamic size.
            view = x.movedim(dim, 0)[forward].movedim(0, dim)
            return view.flip(dim) if reverse else view.clone()
        chosen, mask_length = line_index(index)
        if mask_length is not None:
            check_mask([mask_length], [size], dim)
        return x.index_select(dim, positions(chosen, size, dim, x.device))
    except (IndexError, TypeError) as error:
        raise in_context(error, "index_select", x) from None


def swap(x: Tensor, dim: int, i: int | Tensor, j: int | Tensor) -> Tensor:
    """Copy `x` with entries `i` and `j` of `dim` exchanged.

        >>> swap(torch.tensor([[1, 2, 3], [4, 5, 6]]), 1, 0, -1)
        tensor([[3, 2, 1],
                [6, 5, 4]])

    `x[:, 0], x[:, 2] = x[:, 2], x[:, 0]` does not do this: its right side holds views, so one column is lost.
    """
    require_tensor("swap", "x", x)
    try:
        size = _size(x, dim)
        first, second = _single("i", i, x, dim), _single("j", j, x, dim)
    except (IndexError, TypeError) as error:
        raise in_context(error, "swap", x) from None
    order = torch.arange(size, device=x.device)
    return x.index_select(dim, torch.where(order == first, second, torch.where(order == second, first, order)))


def line_index(index: Any) -> tuple[Tensor, int | None]:
    """An index along one dimension as a vector of positions, and its length if it was a mask."""
    if isinstance(index, (list, tuple)) and index and all(isinstance(item, bool) for item in index):
        # In Python, so that a compiler knows the size of the result.
        return index_tensor([place for place, keep in enumerate(index) if keep]), len(index)
    tensor = index_tensor(index)
    if tensor.ndim > 1 or (tensor.ndim == 0 and tensor.dtype == torch.bool):
        raise IndexError(f"index must have one dimension, but is {describe(tensor)}; torchsan.at takes any index")
    if tensor.dtype == torch.bool:
        return tensor.nonzero()[:, 0], tensor.shape[0]
    return tensor.reshape(-1), None


def _size(x: Tensor, dim: int) -> int:
    if isinstance(dim, bool) or not (isinstance(dim, int) or hasattr(dim, "__index__")):
        raise TypeError(f"dim must be an integer, not {type(dim).__name__}")
    if not -x.ndim <= dim < x.ndim:
        raise IndexError(f"dim {dim} is out of range for {x.ndim} dimensions")
    return x.shape[dim]


def _single(name: str, index: int | Tensor, x: Tensor, dim: int) -> Tensor:
    try:
        tensor = index_tensor(index)
        if tensor.ndim or tensor.dtype == torch.bool:
            raise TypeError(f"index must be one integer, but is {describe(tensor)}")
        return positions(tensor, x.shape[dim], dim, x.device)
    except (IndexError, TypeError) as error:
        raise type(error)(f"{name}: {error}") from None
