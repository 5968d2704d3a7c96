"""The running functions, with what their variables hold of one storage."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import FrameType, FunctionType
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from torchsan.regions.region import Region
from torchsan.syntax.running import node_of
from torchsan.trace.context import is_in_module_call
from torchsan.trace.sites import PASS_THROUGH, TORCH_FOLDER, USER, Instruction, frames, owners
from torchsan.trace.storage_records import StorageRecord, existing_record, is_weight
from torchsan.trace.variables import MISSING, attributes_of, item_of, items_in, variables_of

_MOST_ITEMS = 24  # at each end of a container
_MOST_FUNCTIONS = 16
_COMPREHENSIONS = frozenset({"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"})
_CACHED_FUNCTION = type(lru_cache(len))


def is_on(value: Any, record: StorageRecord) -> bool:
    return issubclass(type(value), Tensor) and existing_record(value) is record


def contains(value: object, record: StorageRecord, depth: int = 2) -> bool:
    items = items_in(value, _MOST_ITEMS)
    return any(is_on(each, record) or (depth > 1 and contains(each, record, depth - 1)) for each in items)


class RunningFunction:
    """One function on the stack during a write. It holds the function's variables, so it must not outlive the event.

    A comprehension counts as part of its function, also where Python gives it a frame of its own.
    """

    def __init__(self, frame: FrameType, below: list[FrameType], record: StorageRecord) -> None:
        self.frames, self._record = [frame], record
        self.callee = below[-1] if below else None
        self.calls_module = is_in_module_call(below)
        self.is_users = owners[frame.f_code.co_filename] == USER

    @cached_property
    def node(self) -> ast.AST | None:
        return node_of(Instruction(self.frames[0].f_code, self.frames[0].f_lasti))

    @cached_property
    def variables(self) -> dict[str, Any]:
        return {name: value for frame in reversed(self.frames) for name, value in variables_of(frame).items()}

    @property
    def own_object(self) -> object:
        """Its first argument."""
        code = self.frames[-1].f_code
        return self.variables.get(code.co_varnames[0]) if code.co_argcount else None

    @property
    def is_generator(self) -> bool:
        return bool(self.frames[-1].f_code.co_flags & inspect.CO_GENERATOR)

    def value_of(self, path: ast.AST | None) -> Any:
        """What a variable, attribute or item holds now, or MISSING. None of the program's code runs."""
        match path:
            case ast.Name():
                return self.variables.get(path.id, self.frames[0].f_globals.get(path.id, MISSING))
            case ast.Attribute():
                return attributes_of(self.value_of(path.value)).get(path.attr, MISSING)
            case ast.Subscript():
                return item_of(self.value_of(path.value), self.value_of(path.slice))
            case ast.Constant():
                return path.value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as number)):
                return -number
        return MISSING

    def holders(self) -> list[str]:
        return self._holders

    @cached_property
    def _holders(self) -> list[str]:
        variables = ((name, value) for name, value in self.variables.items() if name.isidentifier())
        return [name for name, value in variables if is_on(value, self._record) or contains(value, self._record)]

    def elements(self, path: ast.AST) -> Region | None:
        value = self.value_of(path)
        return Region.of(value) if is_on(value, self._record) else None

    def contains(self, path: ast.AST) -> bool:
        return contains(self.value_of(path), self._record)

    def is_weight(self, path: ast.AST) -> bool:
        value = self.value_of(path)
        return is_on(value, self._record) and is_weight(value)

    def keeps_for_later_calls(self, source: ast.AST) -> bool:
        if isinstance(source, ast.Call):
            return type(self._function_at(source.func)) is _CACHED_FUNCTION
        if not isinstance(source, ast.arg) or (function := self._own_function()) is None:
            return False
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        return any(each is self.variables.get(source.arg) and is_on(each, self._record) for each in defaults)

    def _function_at(self, path: ast.expr) -> object:
        if not isinstance(path, ast.Attribute):
            return self.value_of(path)
        return _member(self.value_of(path.value), path.attr)

    def _own_function(self) -> FunctionType | None:
        """Found by its qualified name, so not if it is defined inside another."""
        code = self.frames[-1].f_code
        first, *rest = code.co_qualname.split(".")
        found = self.frames[-1].f_globals.get(first)
        for name in rest:
            found = _member(found, name)
        for _ in range(_MOST_FUNCTIONS):
            if type(found) is FunctionType and found.__code__ is code:
                return found
            found = attributes_of(found).get("__wrapped__")
        return None

    def is_optimizer_state(self) -> bool:
        optimizers = (variables_of(each).get("self") for each in frames(self.frames[0]))
        states = (attributes_of(each).get("state") for each in optimizers if issubclass(type(each), Optimizer))
        return any(contains(each, self._record) for state in states for each in items_in(state, 10_000))


def _member(owner: Any, name: str) -> object:
    """A function of a module, a class or an object, without running any descriptor."""
    classes = owner.__mro__ if issubclass(type(owner), type) else type(owner).__mro__
    try:
        spaces = [object.__getattribute__(owner, "__dict__"), *map(vars, classes)]
    except AttributeError:
        spaces = list(map(vars, classes))
    found: Any = next((space[name] for space in spaces if name in space), None)
    return found.__func__ if type(found) in (staticmethod, classmethod) else found


def running_functions(record: StorageRecord) -> Iterator[RunningFunction]:
    """The user's, innermost first, and before them the one that writes, if that is another library's than PyTorch."""
    below: list[FrameType] = []
    function, count = None, 0
    for frame in frames():
        filename = frame.f_code.co_filename
        if function and _is_comprehension_of(function.frames[-1], frame):
            function.frames.append(frame)
            continue
        is_writer = not count and owners[filename] != PASS_THROUGH and not filename.startswith(TORCH_FOLDER)
        if owners[filename] == USER or is_writer:
            if function:
                yield function
            function, count = RunningFunction(frame, below, record), count + 1
            below = []
            if count > _MOST_FUNCTIONS:
                break
        below.append(frame)
    if function:
        yield function


def _is_comprehension_of(inner: FrameType, outer: FrameType) -> bool:
    is_comprehension = inner.f_code.co_name in _COMPREHENSIONS and inner.f_back is outer
    return is_comprehension and any(each is inner.f_code for each in outer.f_code.co_consts)
