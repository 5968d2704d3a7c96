"""Follows values that leave PyTorch, as by `.item()` or `.numpy()`, and come back.

A Python number cannot carry a mark. It is recognised in three ways: it is the very object that left; the source shows
that a new tensor's data or a NumPy scalar was computed from it; or it is added to a loss in the same proportion, pass
after pass.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable, Iterator
from numbers import Real
from typing import Any

from torchsan.checks.cuts.losses import CutPlace
from torchsan.checks.cuts.marks import UNMARKED, Mark, joined
from torchsan.syntax.data_flow import is_computed_from, is_returned
from torchsan.syntax.running import node_of
from torchsan.trace.sites import CallSite, Instruction

_MOST_NUMBERS = 256
_ROUNDING = 1e-6
_LEAST_CHANGE = 1e-4
"""Two values that barely move are in proportion by chance."""


class Numbers:
    """The values that have left PyTorch lately, with their marks."""

    def __init__(self) -> None:
        self._objects: dict[int, tuple[float, Mark]] = {}
        self._marks: dict[CutPlace, Mark] = {}
        """For each place, that of all its values since the last were taken back."""
        self._taken_back: set[CutPlace] = set()
        self._values: dict[CutPlace, tuple[float, float]] = {}
        """The last number that each place has given since the last backward pass, and the sum of them all."""
        self._earlier: dict[Hashable, tuple[float, dict[CutPlace, tuple[float, float]]]] = {}
        self._flows: dict[tuple[CutPlace, Instruction], bool] = {}
        self._scalars: dict[Instruction, Real] = {}
        """The NumPy scalar that each call was given last."""

    def __bool__(self) -> bool:
        return bool(self._marks or self._objects)

    def add(self, value: Any, place: CutPlace, mark: Mark) -> None:
        """The program has got this number, list or array."""
        earlier = UNMARKED if place in self._taken_back else self._marks.get(place, UNMARKED)
        self._marks[place] = joined((earlier, mark))
        self._taken_back.discard(place)
        if isinstance(value, float):
            self._values[place] = value, value + self._values.get(place, (0, 0))[1]
        for number in _first_floats(value):
            self._objects[id(number)] = number, mark
        while len(self._objects) > _MOST_NUMBERS:
            del self._objects[next(iter(self._objects))]

    def marks_in(self, arguments: list[Any]) -> list[Mark]:
        if not self._objects:
            return []
        return [entry[1] for number in _first_floats(arguments) if (entry := self._objects.get(id(number)))]

    def has_new_numpy_scalar(self, site: CallSite, arguments: list[Any]) -> bool:
        """Whether this call had another one last time. A constant, such as `np.log(2)`, came from no tensor."""
        scalar = next(filter(is_numpy_scalar, arguments), None) if self._marks else None
        if scalar is None:
            return False
        before = self._scalars.get(site.instruction, scalar)
        self._scalars[site.instruction] = scalar
        return bool(scalar != before)

    def marks_by_source(self, site: CallSite) -> list[Mark]:
        """Those of the values from which this call's data was computed, as far as its function shows."""
        places = [each for each in self._marks if site.is_direct and self._reaches(each, site.instruction)]
        self._taken_back.update(places)
        return [self._marks[each] for each in places]

    def _reaches(self, place: CutPlace, call: Instruction) -> bool:
        depth = next((at for at, each in enumerate(place.stack) if each.code is call.code), None)
        if depth is None:
            return False
        if (place, call) not in self._flows:
            *inner, origin = map(node_of, place.stack[: depth + 1])
            data = _data_of(node_of(call))
            is_passed_out = all(each is not None and is_returned(each) for each in inner)
            self._flows[place, call] = bool(is_passed_out and origin and data and is_computed_from(data, origin))
        return self._flows[place, call]

    def mark_of_summand(self, key: Hashable, number: float) -> Mark:
        """That of the value of which this summand is the same multiple as it was in the last pass."""
        before, earlier = self._earlier.get(key, (number, {}))
        self._earlier[key] = number, self._values
        if math.isclose(number, before, rel_tol=_LEAST_CHANGE) or not number or not before:
            return UNMARKED
        for place in (each for each in self._values if each in earlier):
            for now, then in zip(self._values[place], earlier[place], strict=True):
                if now and math.isclose(now / number, then / before, rel_tol=_ROUNDING):
                    return self._marks[place]
        return UNMARKED

    def begin_pass(self) -> None:
        self._values, self._taken_back = {}, set(self._marks)

    def clear(self) -> None:
        self._objects, self._marks, self._values, self._earlier = {}, {}, {}, {}


def is_numpy_scalar(value: Any) -> bool:
    return type(value).__module__ == "numpy" and isinstance(value, Real)


def _data_of(node: ast.AST | None) -> ast.AST | None:
    """A constructor's first argument, or the operands of arithmetic."""
    if isinstance(node, ast.Call):
        return node.args[0] if node.args else None
    return node.value if isinstance(node, ast.AugAssign) else node


def _first_floats(value: Any, depth: int = 3) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif depth and type(value) in (list, tuple):
        for each in value[:4]:
            yield from _first_floats(each, depth - 1)
