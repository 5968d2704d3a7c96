"""Looks at the variables of a running function, and keeps none of their values alive."""

from __future__ import annotations

import dis
import inspect
import sys
import weakref
from collections import OrderedDict, UserDict, UserList, deque
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType, ModuleType
from typing import Any

from torch import Tensor, nn

_SEEING_THE_SNAPSHOT = frozenset({"locals", "vars", "exec", "eval", "f_locals"})
_TOKEN = ".torchsan"
MISSING = object()


def variables_of(frame: FrameType) -> dict[str, Any]:
    """A copy of the frame's variables. It is empty where the program could notice that we had looked.

    Up to Python 3.12, `f_locals` fills a snapshot that stays on the frame, and that `locals()` returns too.
    """
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED or sys.version_info >= (3, 13):
        return {name: value for name, value in list(frame.f_locals.items()) if name != _TOKEN}
    if _sees_the_snapshot(code):
        return {}
    snapshot = frame.f_locals
    names = [name for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars) if name in snapshot]
    variables = {name: snapshot[name] for name in names}
    if sys.getrefcount(snapshot) <= 3:  # the frame, this function and the argument; a debugger would be a fourth
        for name in variables:
            del snapshot[name]
    return variables


def _sees_the_snapshot(code: CodeType) -> bool:
    return not _SEEING_THE_SNAPSHOT.isdisjoint(code.co_names) and _names_more_than_a_method(code)


@lru_cache(maxsize=256)
def _names_more_than_a_method(code: CodeType) -> bool:
    """`model.eval()` is not Python's `eval`. pytest's assertions call `locals` as a method too, and keep nothing."""
    uses = (each for each in dis.get_instructions(code) if each.opcode in dis.hasname)
    names = (each.argval for each in uses if each.argval == "f_locals" or each.opname == "LOAD_GLOBAL")
    return not _SEEING_THE_SNAPSHOT.isdisjoint(names)


class _Token:
    """Lies among a frame's variables, under a name that no program can spell, and so dies with the frame."""


class FrameRef:
    """A weak reference to one call of a function. A frame allows none, and the next call often gets its address."""

    def __init__(self, frame: FrameType) -> None:
        self.code, self._address = frame.f_code, id(frame)
        self._token: weakref.ref[_Token] | None = None
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED and not _sees_the_snapshot(frame.f_code):
            token = weakref.ref(frame.f_locals.setdefault(_TOKEN, _Token()))
            self._token = token if token() else None  # in a comprehension, Python 3.12 gives a copy of the snapshot
            variables_of(frame)  # which empties the snapshot

    def refers_to(self, frame: FrameType) -> bool:
        return id(frame) == self._address and frame.f_code is self.code and not self.has_ended

    @property
    def has_ended(self) -> bool:
        """Never true of a module's top level."""
        return self._token is not None and self._token() is None


def attributes_of(owner: object) -> dict[str, Any]:
    """What an object stores itself, a module's parameters, buffers and children included. None of its code runs."""
    kind = type(owner)
    if issubclass(kind, tuple):
        return dict(zip(getattr(kind, "_fields", ()), tuple.__iter__(owner), strict=False))  # type: ignore[arg-type]
    if issubclass(kind, type | ModuleType):
        return {}
    try:
        stored: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}
    if issubclass(kind, nn.Module):
        parts = (stored.get(name, {}) for name in ("_parameters", "_buffers", "_modules"))
        return stored | {
            name: value for part in parts if type(part) in (dict, OrderedDict) for name, value in part.items()
        }
    return stored


def _plain(container: object) -> Any:
    return attributes_of(container).get("data") if issubclass(type(container), UserDict | UserList) else container


def item_of(container: object, key: object) -> Any:
    """`container[key]` for a list, tuple or dict, or MISSING. None of the program's code runs."""
    container = _plain(container)
    if issubclass(type(container), dict) and (type(key) in (str, int) or issubclass(type(key), Tensor)):
        return dict.get(container, key, MISSING)
    for kind in list, tuple, deque:
        if issubclass(type(container), kind) and type(key) is int:
            size = kind.__len__(container)
            return kind.__getitem__(container, key % size) if -size <= key < size else MISSING
    return MISSING


def items_in(container: object, most: int) -> list[Any]:
    """The first and the last `most` values of a list, tuple or dict. Any other object has none."""
    container = _plain(container)
    items: Any
    if issubclass(type(container), dict):
        items = dict.values(container)
        return [*islice(items, most), *islice(reversed(items), max(min(most, len(items) - most), 0))]
    for items in list, tuple, deque:
        if issubclass(type(container), items):
            size = items.__len__(container)
            positions = (*range(min(most, size)), *range(max(most, size - most), size))
            return [items.__getitem__(container, at) for at in positions]
    return []
