"""Finds the variables and containers through which a program holds its tensors. It runs none of the program's code."""

from __future__ import annotations

import gc
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor

from torchsan.syntax.containers import Access, Parts
from torchsan.trace.introspection import MODULE_REGISTRIES
from torchsan.trace.sites import USER, frames, owners
from torchsan.trace.variables import entries_in, loop_variables, stored_attributes, variables_of

MOST_OBJECTS = 100_000
"""A search gives up after so many, nearest first."""
_MOST_NEARBY, _MOST_IN_A_LIBRARY = 10_000, 500
"""The same for each frame, in a search for names. One that lies further off would be of no use to the reader."""
_ITEMS_AT_EACH_END = 128
ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None)})


class Held(NamedTuple):
    """An object, with the way to it. It holds the program's objects, so it must not outlive the event at hand."""

    value: Any
    how: str
    """As a "variable", an "attribute", or an "item" of its owner."""
    key: Any
    owner: Held | None = None
    code: CodeType | None = None
    """For a variable, a function that can see it."""

    def path(self) -> list[Held]:
        """From the variable to this."""
        path = [self]
        while path[-1].owner is not None:
            path.append(path[-1].owner)
        return path[::-1]

    def spelling(self) -> str:
        """Such as `self.history['loss']`."""
        first, *rest = self.path()
        return str(first.key) + "".join(f".{each.key}" if each.how == "attribute" else _item(each.key) for each in rest)


def _item(key: object) -> str:
    return f"[{key!r}]" if type(key) in (int, str) else "[...]"


def program_frames() -> Iterator[FrameType]:
    """The stack, innermost first, as far as the main script. What has launched that holds nothing of the program's."""
    for frame in frames():
        yield frame
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
            return


def user_frames() -> list[FrameType]:
    return [frame for frame in program_frames() if owners[frame.f_code.co_filename] == USER]


def tensors_held_by(stack: Iterable[FrameType]) -> list[Held]:
    """The tensors that the variables of these frames lead to. Of a long container, only the two ends are searched."""
    variables: list[Held] = []
    namespaces: dict[int, FrameType] = {}
    for frame in stack:
        namespaces.setdefault(id(frame.f_globals), frame)
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            variables += _variables(variables_of(frame), frame.f_code)
    for frame in namespaces.values():
        variables += _variables(frame.f_globals, frame.f_code)
    return _search(variables, _referents)[0]


def objects_held_by(
    stack: Iterable[FrameType], kinds: tuple[type, ...], *, only_nearby: bool = True
) -> Iterator[list[Held]]:
    """For each frame in turn, the objects of these kinds that its globals, and then its variables, newly lead to.

    Loop variables go last, since `optimizers[0]` says more than the `optimizer` that stands for each in turn.
    """

    def search(names: dict[str, Any], code: CodeType) -> list[Held]:
        variables, in_loops = _variables(names, code), loop_variables(code)
        groups = ([each for each in variables if (each.key in in_loops) == is_last] for is_last in (False, True))
        most = _MOST_NEARBY if owners[code.co_filename] == USER else _MOST_IN_A_LIBRARY
        most = most if only_nearby else MOST_OBJECTS
        return [held for group in groups for held in _search(group, _referents, kinds, seen, most)[0]]

    stack = list(stack)
    namespaces = {id(frame.f_globals) for frame in stack if owners[frame.f_code.co_filename] == USER}
    seen = set(namespaces)  # what is in one is a variable, and no item of the dict that a caller gave to `exec`
    for frame in stack:
        if owners[frame.f_code.co_filename] == USER and id(frame.f_globals) in namespaces:
            namespaces.remove(id(frame.f_globals))
            yield search(frame.f_globals, frame.f_code)
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            yield search(variables_of(frame), frame.f_code)


def objects_in_sight(frame: FrameType, kinds: tuple[type, ...]) -> list[Held]:
    """Those that a line of this frame could name: through its own variables if possible, and else through globals."""
    code, seen = frame.f_code, set[int]()
    own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars} if code.co_flags & inspect.CO_OPTIMIZED else set()
    variables = variables_of(frame) if own else {}
    visible = {name: value for name, value in list(frame.f_globals.items()) if name not in own}
    found = []
    for names in variables, visible:
        found += [
            held
            for held in _search(_variables(names, code), _referents, kinds, seen, _MOST_NEARBY)[0]
            if held.path()[0].code is code  # and not a variable of some other function's closure
        ]
    return found


def tensors_in_nameless_lists(is_wanted: Callable[[Tensor], bool]) -> list[Held]:
    """The tensors of every list whose last item is or holds a wanted one. It is slow, since it scans the heap."""

    def ends_in_wanted(items: list[Any]) -> bool:
        last = [items[-1], *(item for _, item in entries_in(items[-1], 4))]
        return any(type(each) is Tensor and is_wanted(each) for each in last)

    lists = [each for each in gc.get_objects() if type(each) is list and len(each) > 3 and ends_in_wanted(each)]
    return _search([Held(each, "variable", "[...]") for each in lists], _referents)[0]


def tensors_inside(value: object) -> list[Held] | None:
    """All tensors in the value, or None if it is too large to search."""
    found, is_complete = _search([Held(value, "variable", "")], _contents)
    return found if is_complete else None


def parts_of(whole: Held, tensors: Iterable[Held]) -> Parts:
    """Where in `whole` these tensors lie, which are all inside it."""
    depth, parts = len(whole.path()), []
    for tensor in tensors:
        if (part := [_access(each) for each in tensor.path()[depth:]]) not in parts:
            parts.append(part)
    return parts


def _access(held: Held) -> Access:
    assert held.owner is not None
    container = held.owner.value
    is_builtin = type(container) in (dict, list, tuple)
    items = container.values() if type(container) is dict else container
    return Access(
        key=held.key if type(held.key) in (int, str) else None,
        container=type(container).__name__,
        has_only_tensors=is_builtin and all(issubclass(type(each), Tensor) for each in items),
    )


def _variables(names: dict[str, Any], code: CodeType) -> list[Held]:
    spelt = ((name, value) for name, value in list(names.items()) if name.isidentifier() and name[:2] != "__")
    return [Held(value, "variable", name, None, code) for name, value in spelt]


def _search(
    starts: list[Held],
    members_of: Callable[[Held], Iterator[Held]],
    kinds: tuple[type, ...] = (Tensor,),
    seen: set[int] | None = None,
    most: int = MOST_OBJECTS,
) -> tuple[list[Held], bool]:
    """Breadth first, so that a container gets its shortest name. What is found is listed once for each place."""
    queue, seen, found, count = deque(starts), set() if seen is None else seen, [], 0
    while queue:
        held = queue.popleft()
        if issubclass(type(held.value), kinds):
            found.append(held)
        if not issubclass(type(held.value), Tensor) and id(held.value) not in seen and count < most:
            seen.add(id(held.value))
            with suppress(RuntimeError):  # another thread has changed its size
                for member in members_of(held):
                    count += 1
                    if type(member.value) not in ATOMS:
                        queue.append(member)
    return found, count < most


def _contents(held: Held, at_each_end: int = MOST_OBJECTS) -> Iterator[Held]:
    """The items and attributes."""
    if not issubclass(type(held.value), type | ModuleType | FunctionType):
        yield from (Held(item, "item", key, held) for key, item in entries_in(held.value, at_each_end))
        yield from _as_attributes(stored_attributes(held.value), held)


def _referents(held: Held) -> Iterator[Held]:
    """Those, and whatever else the object keeps alive."""
    value, kind = held.value, type(held.value)
    if kind is FunctionType:
        if owners[value.__code__.co_filename] == USER:
            yield from _variables(_closure_of(value), value.__code__)
    elif kind is MethodType:
        yield held._replace(value=value.__self__)
    elif issubclass(kind, ModuleType):
        file = stored_attributes(value).get("__file__")
        if type(file) is str and owners[file] == USER:
            yield from _as_attributes(stored_attributes(value), held)
    elif kind is type:
        if vars(value).get("__module__") == "__main__":
            yield from _as_attributes(dict(vars(value)), held)
    elif kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        yield held._replace(value=value.base)  # the tensor, after `.numpy()`
    elif not _is_mock(kind):  # a test wants it to record every call
        yield from _contents(held, _ITEMS_AT_EACH_END)


def _is_mock(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("unittest.mock"), "NonCallableMock", ()))


def _as_attributes(attributes: dict[str, Any], owner: Held) -> Iterator[Held]:
    for name, value in list(attributes.items()):
        if name in MODULE_REGISTRIES and issubclass(type(value), dict):
            yield from _as_attributes(value, owner)
        elif type(name) is str and not name.startswith("__"):
            yield Held(value, "attribute", name, owner)


def _closure_of(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            variables[name] = cell.cell_contents
    return variables
