"""Looks at the variables of a running function, and keeps none of their values alive."""

from __future__ import annotations

import dis
import inspect
import sys
import weakref
from collections import UserDict, UserList, deque
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType, MemberDescriptorType, ModuleType
from typing import Any

from torch import Tensor, nn

from torchsan.trace.introspection import MODULE_REGISTRIES

_SEEING_THE_SNAPSHOT = frozenset({"locals", "vars", "exec", "eval", "f_locals"})
_CONTAINERS = dict, list, tuple, deque, UserDict, UserList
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


@lru_cache(maxsize=256)
def loop_variables(code: CodeType) -> frozenset[str]:
    """The names that the `for` loops of this code bind."""
    names, is_in_target = set[str](), False
    for each in dis.get_instructions(code):
        if is_in_target and each.opname.startswith("STORE_"):
            stored = each.argval if isinstance(each.argval, tuple) else (each.argval,)  # 3.13 joins two instructions
            is_in_target = "LOAD" not in each.opname
            names.update(stored if is_in_target else stored[:1])
        elif not each.opname.startswith(("UNPACK_", "EXTENDED_ARG")):
            is_in_target = each.opname == "FOR_ITER"
    return frozenset(names)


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


def stored_attributes(owner: object) -> dict[str, Any]:
    """What an object has in its `__dict__` and its slots. None of its code runs."""
    attributes: dict[str, Any] = {}
    for kind in type(owner).__mro__:
        if inspect.isgetsetdescriptor(own := vars(kind).get("__dict__")) or type(own) is MemberDescriptorType:
            attributes |= own.__get__(owner)
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # it is not set
                    attributes[name] = slot.__get__(owner)
    return attributes


def attributes_of(owner: object) -> dict[str, Any]:
    """Those, with a named tuple's fields, and a module's parameters, buffers and children."""
    kind = type(owner)
    if issubclass(kind, tuple):
        return dict(zip(getattr(kind, "_fields", ()), tuple.__iter__(owner), strict=False))  # type: ignore[arg-type]
    if issubclass(kind, type | ModuleType):
        return {}
    attributes = stored_attributes(owner)
    for name in MODULE_REGISTRIES if issubclass(kind, nn.Module) else ():
        attributes |= entries_in(attributes.get(name), sys.maxsize)
    return attributes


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


def entries_in(container: Any, at_each_end: int) -> list[tuple[Any, Any]]:
    """The first and the last keys of a list, tuple, deque or dict, with their values. No code of a subclass runs."""
    base: Any = next((each for each in (dict, list, tuple, deque) if issubclass(type(container), each)), None)
    if base is None:
        return []
    size = base.__len__(container)
    last = min(max(size - at_each_end, 0), at_each_end)
    if base is dict:
        return [*islice(dict.items(container), at_each_end), *islice(reversed(dict.items(container)), last)]
    positions = (*range(min(size, at_each_end)), *range(size - last, size))
    return [(at, base.__getitem__(container, at)) for at in positions]


def items_in(container: object, at_each_end: int) -> list[Any]:
    """Those values, also of a `UserDict` such as a tokenizer's batch."""
    if not issubclass(type(container), _CONTAINERS):
        return []
    return [item for _, item in entries_in(_plain(container), at_each_end)]
