"""What the events of a running program carry: a call, a backward pass, a step. A `Write` has a file of its own."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

from torch import Tensor

from torchsan.operators.spellings import AUGMENTED, FOREACH
from torchsan.trace.sites import CallSite

ANY_WRITING_CALL = "<writes>"


class Call:
    """One call into PyTorch, named as the user spelt it: `reshape`, `__setitem__`, `data`, `data=`, `Parameter`."""

    __slots__ = ("args", "given_nodes", "is_spot_check", "kwargs", "name", "result", "site", "visit")

    def __init__(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], site: CallSite, visit: int = 1
    ) -> None:
        self.name, self.args, self.kwargs, self.site = name, args, kwargs, site
        self.visit = visit
        """How many such calls the site has made, with this one."""
        self.is_spot_check = False
        """Whether it is one of the few that every listener gets, long after the first."""
        self.given_nodes: set[Any] | None = None
        """Those of its arguments, in a thread other than the one that began to watch."""
        self.result: Any = None

    @property
    def receiver(self) -> Any:
        """The first argument, however it was passed."""
        return self.args[0] if self.args else _first_keyword(self.kwargs)

    @property
    def is_in_place(self) -> bool:
        """Whether the call changes its receiver."""
        return is_spelt_in_place(self.name) or has_in_place_flag(self.kwargs)

    @property
    def target(self) -> Any:
        """What the call writes to, if anything."""
        return target_of(self.name, self.args, self.kwargs)

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def tensors(self) -> Iterator[Tensor]:
        return tensors_in((self.args, self.kwargs) if self.kwargs else self.args)

    def per_tensor(self) -> Iterator[Call]:
        """A foreach call as the ordinary calls that it stands for, one for each tensor. Any other as it is."""
        if not self.name.startswith(FOREACH) or not self.args:
            yield self
            return
        for at in range(len(self.args[0])):
            args = tuple(_item(each, at) for each in self.args)
            kwargs = {name: _item(each, at) for name, each in self.kwargs.items()}
            part = Call(self.name.removeprefix(FOREACH), args, kwargs, self.site, self.visit)
            part.is_spot_check = self.is_spot_check
            part.result = _item(self.result, at)
            yield part


def _item(argument: Any, at: int) -> Any:
    if not isinstance(argument, list | tuple):
        return argument
    return argument[at] if at < len(argument) else None  # PyTorch is about to refuse a list that is too short


_IN_PLACE_OPERATORS = frozenset({*AUGMENTED, "__setitem__"})


@lru_cache(maxsize=4096)
def is_spelt_in_place(name: str) -> bool:
    """Unlike `operators.is_in_place`, this holds for operators that the table does not know, too."""
    return name.endswith("_") and (not name.endswith("__") or name in _IN_PLACE_OPERATORS)


def target_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if is_spelt_in_place(name) or ("inplace" in kwargs and has_in_place_flag(kwargs)):
        return args[0] if args else _first_keyword(kwargs)
    return kwargs.get("out")


def has_in_place_flag(kwargs: dict[str, Any]) -> bool:
    """Any true value will do for PyTorch's functions."""
    flag = kwargs.get("inplace", False)
    return flag is not False and not isinstance(flag, Tensor) and bool(flag)


def _first_keyword(kwargs: dict[str, Any]) -> Any:
    return next((kwargs[name] for name in ("input", "tensor", "tensors", "data") if name in kwargs), None)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict):
        yield from tensors_in(tuple(value.values()))
    elif isinstance(value, list | tuple):
        for each in value:
            if isinstance(each, Tensor):
                yield each
            elif isinstance(each, list | tuple | dict):
                yield from tensors_in(each)


@dataclass(slots=True)
class Backward:
    """One run of the autograd engine."""

    roots: tuple[Any, ...]
    keeps_graph: bool
    creates_graph: bool
    is_outermost: bool
    site: CallSite
    first_new_node: int
    """A `nodes.node_number` above those of the nodes made before it began, and below all later ones."""
    inputs: tuple[Any, ...] = ()
    """The tensors or gradient edges that alone get a gradient. Empty for all leaves."""
    accumulates: bool = True
    """Whether it adds to `.grad`. `autograd.grad` does not."""
    stack_key: tuple[int, ...] = ()
    """Tells the callers of one line apart, as `sites.stack_key` does."""


@dataclass(slots=True)
class Step:
    """One step that an optimizer has taken, with the parameters that it updated."""

    site: CallSite
    optimizer: str
    updated: list[Tensor]
    idle: list[Tensor]
    """Its parameters that had no gradient."""
    records: list[Any]
    """The `StorageRecord` of each updated parameter that has one."""
    instance: Any
    """The optimizer itself, of which `optimizer` is the name."""
    listener_state: dict[object, Any] = field(default_factory=dict)
    """What a listener has worked out about this step, for those after it."""


backwards: list[Backward] = []
"""The backward passes under way. Not per thread, since the engine runs a device's nodes on a thread of its own."""


class RunningCall(Protocol):
    """A `Call`, or the plan of its site where no listener has needed one."""

    name: str
    site: CallSite


class _ThreadState(threading.local):
    """The call into PyTorch that this thread is in, for the hooks that run inside that call."""

    call: RunningCall | None = None
    first_sequence_number = 0
    """This thread's nodes with lower sequence numbers were made before the running call."""
    given_nodes: Collection[Any] = ()
    """Those of the running call's arguments, where another thread's numbers may clash with this one's."""


thread = _ThreadState()
