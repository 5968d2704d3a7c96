"""Finds indexed writes that must pick one element twice, and hints at those that can."""

import math
from collections.abc import Sequence

from torchsan.kinds.duplicate_index import KIND, Facts
from torchsan.kinds.duplicate_index.cures import Known, helps, is_update
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import CallArgs, Const, ListValue, Number, Storage, Tensor, Value, integer

_Pick = tuple[Value, int | None]
"""A list or tensor in an index, and the size of the axis that it picks from, if that is known."""


class DuplicateIndex(Rule):
    """Reports an update whose index is a constant with a repeat, or is longer than there are elements to pick."""

    kind = KIND

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._constants: dict[Tensor, list[int]] = {}
        self._ranges: dict[Tensor, int] = {}
        """How many different values each result of `randint` can hold."""
        self._zeros: set[Storage] = set()

    def after_creation(self, tensor: Tensor, name: str, call: CallArgs) -> None:
        if name in ("zeros", "zeros_like", "new_zeros"):
            self._zeros.add(tensor.storage)
        elif name == "randint":
            bounds = [each for each in call.args if not isinstance(each, ListValue)]
            bounds += [call.kwargs[each] for each in ("low", "high") if each in call.kwargs]
            numbers = [number for number in map(integer, bounds) if number is not None]
            if numbers and len(numbers) == len(bounds):
                self._ranges[tensor] = numbers[0] if len(numbers) == 1 else numbers[1] - numbers[0]
        elif name in ("tensor", "as_tensor", "LongTensor") and (values := _integers_in(call.get(0, "data"))):
            self._constants[tensor] = values

    def before_indexed_write(self, target: Tensor, index: Sequence[Value], value: Value, operation: str) -> None:
        if operation not in ("copy", "add", "sub"):
            return
        picks = _picks_in(index, target)
        if not picks or (isinstance(value, Tensor) and value.storage in self._zeros and _is_untouched(value)):
            return
        constants = self._constant_elements(picks)
        if constants is not None:
            must_repeat = can_repeat = len(set(constants)) < len(constants)
        else:
            must_repeat = self._is_too_long(picks)
            can_repeat = all(isinstance(item, Tensor) and item.repeats for item, _ in picks)
        if not must_repeat and not can_repeat:
            return
        point = self.state.point(self.state.statement)
        tensors = [item for item, _ in picks if isinstance(item, Tensor)]
        if is_update(point.linked_node):
            is_hint = not must_repeat
        elif constants and not tensors and isinstance(value, Tensor) and value.has_axes:
            is_hint = True  # the values for one element may be equal
        else:
            return
        known = Known(
            index_is_tensor=len(tensors) == len([each for each in index if not _is_slice(each)]),
            index_is_flat=constants is not None or all(len(each.shape or ()) == 1 for each in tensors),
        )
        verb = "repeat" if must_repeat else "can repeat"
        self.found(
            point,
            "some writes are lost" if must_repeat else "this index can repeat, and then writes are lost",
            also=related("created", f"these indices {verb}", next((each.repeats for each in tensors), None)),
            help=helps(point.node, known),
            facts=Facts(is_update=is_update(point.node)),
            is_hint=is_hint,
        )

    def _constant_elements(self, picks: list[_Pick]) -> list[tuple[int, ...]] | None:
        """The coordinates of each element that is picked, if all are known."""
        columns = []
        for item, size in picks:
            values = self._constants.get(item) if isinstance(item, Tensor) else _integers_in(item)
            if not values or (isinstance(item, Tensor) and item.storage.writes):
                return None
            columns.append([each % size for each in values] if size else values)
        length = max(map(len, columns))
        columns = [each * length if len(each) == 1 else each for each in columns]
        return list(zip(*columns, strict=False))

    def _is_too_long(self, picks: list[_Pick]) -> bool:
        """Whether there are more indices than different values for them."""
        length, choices = 0, 1
        for item, size in picks:
            if not isinstance(item, Tensor) or item.dtype not in ("int", "int32", "int64"):
                return False
            limits = [size, None if item.storage.writes else self._ranges.get(item)]
            if not any(limits):
                return False
            choices *= min(filter(None, limits))
            length = max(length, math.prod(each or 0 for each in item.shape or ()))
        return length > choices


def _picks_in(index: Sequence[Value], target: Tensor) -> list[_Pick]:
    if len(index) == 1 and isinstance(index[0], ListValue) and index[0].is_tuple:
        return []  # it holds one item for each axis
    has_none_or_ellipsis = any(isinstance(each, Const) and each.value in (None, ...) for each in index)
    sizes = {} if has_none_or_ellipsis else dict(enumerate(target.shape or ()))
    return [(item, sizes.get(axis)) for axis, item in enumerate(index) if not isinstance(item, Const | Number)]


def _integers_in(value: Value | None) -> list[int] | None:
    if not isinstance(value, ListValue) or not value.exact:
        return None
    numbers = [number for number in map(integer, value.values) if number is not None]
    return numbers if len(numbers) == len(value.values) else None


def _is_slice(item: Value) -> bool:
    return isinstance(item, Const) and (isinstance(item.value, slice) or item.value is ...)


def _is_untouched(tensor: Tensor) -> bool:
    return not tensor.storage.writes and not tensor.storage.has_escaped


RULES = [DuplicateIndex]
