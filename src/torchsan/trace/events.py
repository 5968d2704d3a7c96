"""The events of a running program, and who hears them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from torchsan.trace.locking import lock
from torchsan.trace.private import never_compiled, no_torch_function

if TYPE_CHECKING:
    from torchsan.trace.calls import Observer
    from torchsan.trace.scope import Scope
    from torchsan.trace.sites import CallSite
    from torchsan.trace.storage_records import StorageRecord
    from torchsan.trace.writes import Write


class Call:
    """One call into PyTorch, named as the user spelt it: `reshape`, `__setitem__`, `data`, `data=`, `Parameter`."""

    __slots__ = ("args", "kwargs", "name", "result", "site")

    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], site: CallSite) -> None:
        self.name, self.args, self.kwargs, self.site = name, args, kwargs, site
        self.result: Any = None

    @property
    def receiver(self) -> Any:
        """The first argument, however it was passed."""
        if self.args:
            return self.args[0]
        return next((self.kwargs[name] for name in ("input", "tensor", "tensors", "data") if name in self.kwargs), None)

    @property
    def is_in_place(self) -> bool:
        """Whether the call changes its receiver."""
        name = self.name
        if name[-1] == "_":
            return not name.endswith("__") or name in _IN_PLACE_OPERATORS
        return self.kwargs.get("inplace") is True

    @property
    def target(self) -> Any:
        """What the call writes to, if anything."""
        return self.receiver if self.is_in_place else self.kwargs.get("out")

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def tensors(self) -> Iterator[Tensor]:
        return tensors_in((self.args, self.kwargs) if self.kwargs else self.args)


_IN_PLACE_OPERATORS = frozenset(
    ["__setitem__"]
    + [f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")]
    + [f"__i{name}__" for name in ("and", "or", "xor", "lshift", "rshift")]
)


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
    """Nodes made before it began have a lower `nodes.node_number`."""


@dataclass(slots=True)
class Step:
    """An optimizer has taken a step."""

    site: CallSite
    optimizer: str
    updated: list[Tensor] = field(default_factory=list)
    idle: list[Tensor] = field(default_factory=list)
    """Its parameters that had no gradient."""


class Listener:
    """Override what you want to hear. A handler's own tensor operations are not reported to anyone."""

    before_call_names: frozenset[str] = frozenset()
    after_call_names: frozenset[str] = frozenset()
    """The calls that `before_call` and `after_call` get, by name. `ANY_WRITING_CALL` works only in the first."""

    def before_call(self, call: Call) -> None: ...
    def after_call(self, call: Call) -> None: ...
    def call_failed(self, call: Call, error: Exception) -> None: ...
    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        """A call gets a tensor whose memory this listener follows: before the call if that writes, else after."""

    def before_write(self, write: Write) -> None:
        """Memory on which this listener keeps a note is about to change."""

    def before_any_write(self, write: Write) -> None: ...
    def before_data_assignment(self, tensor: Tensor) -> None:
        """`tensor.data` is about to be assigned."""

    def after_storage_swap(self, tensor: Tensor, left: StorageRecord) -> None:
        """`set_` or `flatten_parameters` has put the tensor on other memory."""

    def after_export(self, call: Call) -> None:
        """Another library has got the memory of `call.receiver`. The program will get `call.result`."""

    def before_backward(self, backward: Backward) -> None: ...
    def backward_failed(self, backward: Backward, error: Exception) -> None: ...
    def after_backward(self, backward: Backward) -> None: ...
    def after_step(self, step: Step) -> None: ...

    def on_fault(self, error: Exception) -> None:
        """One of this listener's handlers raised."""
        raise error

    def subscribe_to_reads(self, record: StorageRecord) -> None:
        if self not in record.read_listeners:
            record.read_listeners += (self,)
            records_with_read_listeners.add(weakref.ref(record, records_with_read_listeners.discard))

    def unsubscribe_from_reads(self, record: StorageRecord) -> None:
        record.read_listeners = tuple(each for each in record.read_listeners if each is not self)
        if not record.read_listeners:
            records_with_read_listeners.discard(weakref.ref(record))


ANY_WRITING_CALL = "<writes>"
_BROADCAST = (
    "call_failed",
    "before_any_write",
    "before_data_assignment",
    "after_storage_swap",
    "after_export",
    "before_backward",
    "backward_failed",
    "after_backward",
    "after_step",
)

listeners: list[Listener] = []
hearing: dict[str, tuple[Listener, ...]] = dict.fromkeys(_BROADCAST, ())
before: dict[str, tuple[Listener, ...]] = {}
after: dict[str, tuple[Listener, ...]] = {}
records_with_read_listeners: set[weakref.ref[StorageRecord]] = set()
backwards: list[Backward] = []
"""The backward passes under way. Not per thread, since the engine runs a device's nodes on a thread of its own."""


class _ThreadState(threading.local):
    call: Call | None = None
    first_sequence_number = 0
    """This thread's nodes with lower sequence numbers were made before the running call."""
    given_nodes: Collection[Any] = ()
    """Those of the running call's arguments, where another thread's numbers may clash with this one's."""
    scopes: tuple[Scope, ...] = ()
    observer: Observer | None = None
    was_on = False
    """Whether writes were traced before the first scope, as they are on the autograd engine's threads."""


thread = _ThreadState()


def subscribe(listener: Listener) -> None:
    listeners.append(listener)
    _route()


def unsubscribe(listener: Listener) -> None:
    if listener in listeners:
        listeners.remove(listener)
        _route()
    for reference in list(records_with_read_listeners):
        if (record := reference()) is not None:
            listener.unsubscribe_from_reads(record)


def _route() -> None:
    for event in _BROADCAST:
        silent = getattr(Listener, event)
        hearing[event] = tuple(each for each in listeners if getattr(type(each), event) is not silent)
    for routes, when in (before, "before_call_names"), (after, "after_call_names"):
        routes.clear()
        for listener in listeners:
            for name in getattr(listener, when):
                routes[name] = (*routes.get(name, ()), listener)


@never_compiled
def tell(audience: tuple[Listener, ...], event: str, *facts: object) -> None:
    with lock, no_torch_function():
        for listener in audience:
            try:
                getattr(listener, event)(*facts)
            except Exception as error:
                listener.on_fault(error)


def broadcast(event: str, *facts: object) -> None:
    if audience := hearing[event]:
        tell(audience, event, *facts)
