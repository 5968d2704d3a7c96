"""Looks up what an expression holds in a running function. It runs none of the program's code, not even a property."""

from __future__ import annotations

import ast
import inspect
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import FrameType, FunctionType
from typing import Any

from torch import Tensor

from torchsan.kinds.shared_storage.routes import slot_of
from torchsan.regions.region import Region
from torchsan.syntax.operands import without_data
from torchsan.syntax.running import tree_of
from torchsan.trace.sites import TORCH_FOLDER
from torchsan.trace.storage_records import existing_record, record_of
from torchsan.trace.variables import MISSING, attributes_of, item_of, variables_of

_MOST_ENTRIES = 256


class Variables:
    """The variables of one frame, at one moment."""

    def __init__(self, frame: FrameType) -> None:
        self._globals, self._locals = frame.f_globals, variables_of(frame)

    def value_of(self, node: Any) -> Any:
        """None where that cannot be said."""
        while (inner := without_data(node)) is not node and is_tensor(self.value_of(inner)):
            node = inner
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._locals[node.id] if node.id in self._locals else self._globals.get(node.id)
        if isinstance(node, ast.List):
            return [self.value_of(each) for each in node.elts]
        slot = slot_of(node)
        return _entry(self.value_of(slot[0]), self.value_of(slot[1])) if slot else None


def _entry(owner: Any, key: object) -> Any:
    kind = type(owner)  # `isinstance` would ask a proxy for its `__class__`
    if issubclass(kind, Tensor) and type(key) is str and key == "grad":
        return owner.grad if owner.is_leaf else None
    if (item := item_of(owner, key)) is not MISSING:
        return item
    return attributes_of(owner).get(key) if type(key) is str else None


def entries_of(owner: Any) -> Iterator[tuple[object, Any]]:
    """The first items of a container, or attributes of an object, each with its key."""
    kind = type(owner)
    if kind in (list, tuple, deque):
        return enumerate(list(islice(owner, _MOST_ENTRIES)))
    entries = dict.items(owner) if issubclass(kind, dict) else attributes_of(owner).items()
    return iter(list(islice(entries, _MOST_ENTRIES)))


def is_tensor(value: object) -> bool:
    return issubclass(type(value), Tensor)


def have_same_elements(a: Any, b: Any) -> bool:
    if not is_tensor(a) or not is_tensor(b):
        return False
    record = record_of(a)
    return record is not None and existing_record(b) is record and Region.of(a) == Region.of(b)


def files_of(owner: object) -> list[ast.Module]:
    """The files that define the object's class and its bases, apart from PyTorch's."""
    members = (each for kind in type(owner).__mro__ for each in vars(kind).values())
    functions = (inspect.unwrap(each) for each in members if type(each) is FunctionType)
    codes = (each.__code__ for each in functions if type(each) is FunctionType)  # it may wrap a builtin
    one_for_each_file = {code.co_filename: code for code in codes if not code.co_filename.startswith(TORCH_FOLDER)}
    return list(filter(None, map(tree_of, one_for_each_file.values())))
