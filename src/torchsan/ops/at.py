"""Indexed reads and updates that return a new tensor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.ops.eager import can_inspect, describe, require_tensor
from torchsan.ops.indices import from_array, in_context, is_array
from torchsan.ops.selection import Selection
from torchsan.trace.introspection import assume_equal


def at(x: Tensor) -> "Indexer":
    """Read or update part of `x` without changing `x`.

        >>> at(torch.zeros(4))[[0, 2, 2]].add(1)
        tensor([1., 0., 2., 0.])

    `at(x)[index]` has `get`, `set`, `add`, `multiply`, `min` and `max`. It takes every index that PyTorch or NumPy
    takes, and follows NumPy where they differ. Repeated indices accumulate; for `set`, the last one wins.
    """
    require_tensor("at", "x", x)
    return Indexer(x)


class Indexer:
    """`at(x)`, waiting for its index."""

    __iter__ = None  # or Python would iterate through __getitem__ for ever

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, index: Any) -> "Indexed":
        try:
            return Indexed(self._x, index)
        except (IndexError, TypeError) as error:
            raise in_context(error, "at", self._x) from None

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("at(x) never changes x: write `x = at(x)[index].set(value)`")


class Indexed:
    """`at(x)[index]`. Values broadcast to the shape of `get()`, and results have the dtype of `x`."""

    def __init__(self, x: Tensor, index: Any) -> None:
        self._selection = Selection(x, index)

    def get(self) -> Tensor:
        """The selected elements, always as a copy."""
        try:
            return self._selection.gather()
        except IndexError as error:
            raise in_context(error, "at", self._selection.x) from None

    def set(self, value: Any) -> Tensor:
        """A copy of `x` with the selected elements replaced by `value`."""
        return self._apply(_SET, value)

    def add(self, value: Any) -> Tensor:
        """A copy of `x` with `value` added to the selected elements."""
        return self._apply(_ADD, value)

    def multiply(self, value: Any) -> Tensor:
        """A copy of `x` with the selected elements multiplied by `value`."""
        return self._apply(_MULTIPLY, value)

    def min(self, value: Any) -> Tensor:
        """A copy of `x` with the selected elements lowered to `value` where that is smaller."""
        return self._apply(_MIN, value)

    def max(self, value: Any) -> Tensor:
        """A copy of `x` with the selected elements raised to `value` where that is larger."""
        return self._apply(_MAX, value)

    def _apply(self, update: "_Update", value: Any) -> Tensor:
        selection = self._selection
        try:
            return selection.replaced(_updated_table(selection, update, _as_values(value, selection.x, update)))
        except (IndexError, TypeError, ValueError) as error:
            raise in_context(error, f"at(x)[index].{update.name}", selection.x) from None


class _Update(NamedTuple):
    """One way of updating the indexed elements, such as `add`: without repeated indices, and with them."""

    name: str
    combine: Callable[[Tensor, Tensor], Tensor]  # (old, values), where no element is named twice
    scatter: Callable[[Tensor, Tensor, Tensor], Tensor]  # (table, rows, values)


def _updated_table(selection: Selection, update: _Update, values: Tensor) -> Tensor:
    table = selection.table()
    if not selection.arrays:
        return update.combine(table, _broadcast(values, selection.row_shape)[None])
    mask = selection.lone_mask()
    from_end = len(selection.row_shape) - selection.place + 1
    if mask is not None and (values.ndim < from_end or values.shape[-from_end] == 1):
        # Every chosen row gets the same values, so no shape depends on the mask, and vmap and compile can follow.
        row = selection.as_rows(_broadcast(values, selection.result_shape([1])), [1])
        # The inner `where` keeps an infinity in another row out of the gradients.
        return torch.where(mask, update.combine(table, torch.where(mask, row, row.new_ones(()))), table)
    rows = selection.rows()
    chosen = list(rows.shape)
    if mask is not None and torch.compiler.is_compiling():  # older releases cannot infer this from `expand`
        assume_equal(chosen[0], values.shape[-from_end])
    values = selection.as_rows(_broadcast(values, selection.result_shape(chosen)), chosen)
    if mask is not None:  # it names no row twice
        return _scatter_set(table, rows, update.combine(table.index_select(0, rows), values))
    return update.scatter(table, rows.reshape(-1), values)


def _as_values(value: Any, x: Tensor, update: _Update) -> Tensor:
    if isinstance(value, Tensor):
        values = value
    elif isinstance(value, (list, tuple)) and _holds_tensors(value):  # `torch.tensor` would cut their graphs
        return torch.stack([_as_values(item, x, update) for item in value])
    elif isinstance(value, int) and _is_integer(x):
        if not torch.iinfo(x.dtype).min <= value <= torch.iinfo(x.dtype).max:
            raise ValueError(f"value is {value}, which the dtype of x cannot hold")
        return x.new_full((), value)
    elif isinstance(value, (int, float, complex, list, tuple, range)):
        values = torch.tensor(value, device="cpu")
        if values.is_floating_point() or values.is_complex():  # do not round through the default dtype
            values = torch.tensor(value, dtype=torch.promote_types(values.dtype, torch.float64), device="cpu")
    elif is_array(value):
        values = from_array(value)
    else:
        raise TypeError(f"value must be a tensor, an array or a number, not {type(value).__name__}")
    loses_fraction = values.is_floating_point() and not (x.is_floating_point() or x.is_complex())
    if (values.is_complex() and not x.is_complex()) or (loses_fraction and update.name != "set"):
        raise TypeError(f"value is {describe(values)}, which the dtype of x cannot hold")
    if x.is_complex() and update.name in ("min", "max"):
        raise TypeError("complex numbers have no order")
    if update.name in ("min", "max") and values.dtype != x.dtype and _is_integer(x):
        limits = torch.iinfo(x.dtype)  # a bound beyond these must not wrap around and win
        values = values.long().clamp(limits.min, min(limits.max, 2**63 - 1))
    return values.to(x.device, x.dtype)


def _is_integer(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)


def _holds_tensors(value: Any) -> bool:
    return any(map(_holds_tensors, value)) if isinstance(value, (list, tuple)) else isinstance(value, Tensor)


def _broadcast(values: Tensor, shape: list[int]) -> Tensor:
    extra = max(values.ndim - len(shape), 0)
    padded = [1] * (len(shape) - values.ndim) + list(values.shape)
    for have, want in zip(padded, [1] * extra + shape, strict=True):
        # A compiler may not know how many elements a mask selects, and checks `expand` by itself.
        if not torch.compiler.is_compiling() and have != want and have != 1:
            raise ValueError(f"value has shape {list(values.shape)}, which does not broadcast to the selected {shape}")
    return values.reshape(values.shape[extra:]).expand(shape)


def _per_row(vector: Tensor, table: Tensor) -> Tensor:
    return vector.reshape([vector.shape[0]] + [1] * (table.ndim - 1))


def _last_values(table: Tensor, rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Which rows of the table are named, and the last values given for each.

    PyTorch's own scatter lets any of them win, and sends gradient to the losers too.
    """
    turns = torch.arange(1, rows.shape[0] + 1, device=rows.device)
    last = rows.new_zeros(table.shape[0]).scatter_reduce(0, rows, turns, "amax")
    return _per_row(last > 0, table), torch.cat([values.new_ones([1, *values.shape[1:]]), values]).index_select(0, last)


def _scatter_set(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    named, last = _last_values(table, rows, values)
    return torch.where(named, last, table)


def _scatter_multiply(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    # A running product over equal rows, by doubling. The derivative of `scatter_reduce` divides by the factors,
    # so it fails on repeated zeros, and on complex numbers.
    rows, order = rows.sort(stable=True)
    values = values.index_select(0, order)
    if table.is_floating_point():  # the factors alone may overflow where their product with the element does not
        values = values.to(torch.float32 if table.is_mps else torch.float64)
    reach = 1
    while reach < rows.shape[0]:
        repeated = rows[reach:] == rows[:-reach]
        if can_inspect(repeated) and not repeated.any():
            break
        earlier = torch.where(_per_row(repeated, table), values[:-reach], values.new_ones(()))
        values = torch.cat([values[:reach], values[reach:] * earlier])
        reach *= 2
    named, product = _last_values(table, rows, values)
    return torch.where(named, (table * product).to(table.dtype), table)


def _scatter_add(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return table.scatter_add(0, _per_row(rows, table).expand(values.shape), values)


def _scatter_min(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return _scatter_extreme(table, rows, values, "amin")


def _scatter_max(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return _scatter_extreme(table, rows, values, "amax")


def _scatter_extreme(table: Tensor, rows: Tensor, values: Tensor, reduce: str) -> Tensor:
    # Other rows stay out of it, since its derivative would turn a NaN in one of them into a NaN gradient.
    named = _per_row(rows.new_zeros(table.shape[0]).scatter(0, rows, torch.ones_like(rows)) > 0, table)
    start = torch.where(named, table, table.new_zeros(()))
    reduced = start.scatter_reduce(0, _per_row(rows, table).expand(values.shape), values, reduce)
    return torch.where(named, reduced, table)


_SET = _Update("set", lambda old, values: values, _scatter_set)
_ADD = _Update("add", torch.add, _scatter_add)
_MULTIPLY = _Update("multiply", torch.mul, _scatter_multiply)
_MIN = _Update("min", torch.minimum, _scatter_min)
_MAX = _Update("max", torch.maximum, _scatter_max)
