"""Finds the stored sample that a write changes: in a dataset, or in a list or tensor that a loop goes through."""

from __future__ import annotations

import ast
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.data import Dataset

from torchsan.kinds.mutated_input.levels import Form, Level
from torchsan.kinds.mutated_input.origins import Step
from torchsan.kinds.mutated_input.stack import RunningFunction
from torchsan.kinds.mutated_input.uses import bound_names, is_refilled_before, readers_of
from torchsan.kinds.mutated_input.victims import Victim, victim_at
from torchsan.syntax.liveness import reaching_bindings
from torchsan.syntax.nodes import statement_of
from torchsan.trace import torch_frames
from torchsan.trace.storage_records import address_of, existing_record
from torchsan.trace.tensor_refs import TensorRef
from torchsan.trace.variables import FrameRef, attributes_of, item_of, items_in

_MOST_OBJECTS = 2000
_DEEPEST = 6


class Sample(NamedTuple):
    """Stored values that one line has rewritten once. If it does so again, they drift from epoch to epoch."""

    store: weakref.ref[Any]
    """The tensor or array that holds them. While it lives, the address means the same sample."""
    victim: Victim
    is_of_dataset: bool
    fetch: FrameRef | None = None
    """The call of `__getitem__` in which it was rewritten. A second write in that call is part of the first."""


def sample_in(target: Tensor, levels: list[Level], stack: list[RunningFunction]) -> Sample | None:
    written = levels[0].written
    if written.form is Form.REFILL or not any(level.goes_on for level in levels):
        return None
    if any(level.may_copy or is_refilled_before(level.variable, level.node) for level in levels):
        return None
    return _of_dataset(target, levels, stack) or _of_loop(target, levels[-1])


def _of_dataset(target: Tensor, levels: list[Level], stack: list[RunningFunction]) -> Sample | None:
    fetching = [each for each in stack if _is_fetching(each)]
    datasets = [each.own_object for each in fetching]
    if not fetching and levels[-1].argument is not None:  # a `collate_fn` writes to one of its samples
        datasets = list(torch_frames.datasets_being_fetched())
    indices = [value for each in fetching for value in each.variables.values() if type(value) is int]
    for dataset in datasets:
        for name, store, is_item in _stores_in(dataset, indices):
            if nbytes := _size_if_it_holds(store, target):
                is_one_of_many = is_item or target.nbytes < nbytes
                outermost = levels[-1]
                if outermost.written.is_buffer and not _is_returned(outermost):
                    return None  # a counter
                name = f"{type(dataset).__name__}.{name}"
                fetch = next((each.frames[-1] for each in fetching if not each.is_generator), None)
                may_be_bookkeeping = not is_one_of_many or target.numel() == 1  # such as a sample's priority
                victim = _victim(name, outermost, is_hint=may_be_bookkeeping)
                return Sample(TensorRef(store), victim, True, FrameRef(fetch) if fetch else None)
    return None


def _is_fetching(function: RunningFunction) -> bool:
    name, kind = function.frames[-1].f_code.co_name, type(function.own_object)
    if issubclass(kind, Dataset):
        return name in ("__getitem__", "__getitems__", "__iter__")
    return (
        name == "__getitem__" and hasattr(kind, "__len__") and any(True for _ in torch_frames.datasets_being_fetched())
    )


def _is_returned(level: Level) -> bool:
    reads = level.reads_of(level.variable) if level.variable else []
    return level.passes_result_on or readers_of(reads, level.node).returned is not None


def _of_loop(target: Tensor, level: Level) -> Sample | None:
    """`for x in batches: x /= 255`. A simulation may do the same to its states, so it is a hint."""
    function: Any = level.function
    is_update = level.written.accumulates or level.written.is_buffer
    if is_update or not level.goes_on or not function.is_users or not isinstance(level.target.source, ast.Name):
        return None
    if any(function.is_weight(each.source) for each in level.origins):
        return None
    for origin in level.origins:
        if Step.ITEM in origin.steps and isinstance(origin.source, ast.Name | ast.Attribute):
            is_part = function.elements(origin.source) is not None
            if is_part or function.contains(origin.source):
                store = function.value_of(origin.source if is_part else level.target.source)
                victim = _victim(ast.unparse(origin.source), level, is_hint=True)
                return Sample(TensorRef(store), victim, False) if isinstance(store, Tensor) else None
    return None


def _victim(name: str, level: Level, *, is_hint: bool) -> Victim:
    target = level.target.source
    alias, reaches_the_write = _where_taken(level) if level.function.is_users else (None, False)
    can_copy = reaches_the_write and isinstance(target, ast.Name) and level.function.elements(target) is not None
    return victim_at(level, name, (), [alias] if alias else (), is_hint=is_hint, can_copy_alias=can_copy)


def _where_taken(level: Level) -> tuple[ast.AST | None, bool]:
    """Where the function took the sample, and whether a copy made there is what it would write to and go on with."""
    target = level.target.source
    link = next((each.links[0] for each in level.origins if each.links), None)
    if link is not None and any(each.id == level.variable for each in bound_names(statement_of(link))):
        return link, True
    bindings = reaching_bindings(target) if isinstance(target, ast.Name) else []
    if len(bindings) == 1 and isinstance(statement_of(bindings[0]), ast.Assign):  # `x, y = self.samples[i]`
        return bindings[0], True
    if link is None and level.inner is not None:
        return target, level.passes_result_on and not level.uses_variable_again
    return link, False


def _stores_in(dataset: object, indices: list[int]) -> Iterator[tuple[str, Any, bool]]:
    """Its tensors and arrays, each with the attribute that leads to it, and whether a container lies between."""
    waiting = deque((name, value, False, 1) for name, value in attributes_of(dataset).items())
    for _ in range(_MOST_OBJECTS):
        if not waiting:
            return
        name, value, is_item, depth = waiting.popleft()
        if issubclass(type(value), Tensor) or _is_array(value):
            yield name, value, is_item
        elif depth < _DEEPEST:
            items = [
                *(item_of(value, index) for index in indices[:4]),
                *items_in(value, 8 if indices else _MOST_OBJECTS // 8),
            ]
            waiting.extend((name, each, True, depth + 1) for each in items if _may_hold_tensors(each))
            inside = attributes_of(value).values()
            waiting.extend((name, each, is_item, depth + 1) for each in inside if _may_hold_tensors(each))


def _may_hold_tensors(value: object) -> bool:
    return type(value) not in (object, str, int, float, bool, type(None))


def _is_array(value: object) -> bool:
    return any(each.__module__ == "numpy" and each.__name__ == "ndarray" for each in type(value).__mro__)


def _size_if_it_holds(store: Any, target: Tensor) -> int:
    """In bytes, and 0 if the target does not lie in it."""
    if isinstance(store, Tensor):
        return store.nbytes if existing_record(store) is existing_record(target) else 0
    first = store.__array_interface__["data"][0]
    extent = sum((size - 1) * stride for size, stride in zip(store.shape, store.strides, strict=True) if stride > 0)
    return int(store.nbytes) if target.is_cpu and first <= address_of(target) <= first + extent else 0
