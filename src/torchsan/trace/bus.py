"""The event bus: how what happens in a program reaches those who subscribed to it.

An event is declared with the method that handles it, so mypy holds its emitters and its handlers to one signature:

    AFTER_STEP = Broadcast(Listener.after_step)
    AFTER_STEP.emit(step)

`listeners.py` declares the events of a running program. Any higher layer may declare more. An event has one scope:

    Broadcast       every subscriber that overrides the handler
    CallEvent       of those, the ones that ask for the call by its name, as `call_plans.py` thins them out
    Event           the read or write listeners of one storage
    GuardEvent      the guard of one storage

Calls and writes are frequent, so their emitters look at the audience before they do any other work.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVarTuple

from torchsan.trace.locking import lock
from torchsan.trace.private import never_compiled, no_torch_function

Payload = TypeVarTuple("Payload")

subscribers: list[Subscriber] = []
records_with_read_listeners: set[weakref.ref[StorageScope]] = set()
records_with_eager_readers: set[weakref.ref[StorageScope]] = set()
_events: list[Event[*tuple[Any, ...]]] = []


class StorageScope:
    """Who has subscribed to one storage."""

    write_listeners: dict[Subscriber, Any]
    """Each gets `before_write` for as long as it keeps a value of its own choice here."""
    read_listeners: tuple[Subscriber, ...] = ()
    eager_readers: frozenset[Subscriber] = frozenset()
    """Those of the read listeners that get every read. The others get those of calls that are events anyway."""
    call_listeners: frozenset[Subscriber] = frozenset()
    """Each gets the calls that write here, even at a site from which it has backed off."""
    guard: Any = type(None)  # which gives None when called, and faster than a function
    """A weak reference to the storage's `Guard`."""


class Subscriber:
    """Gets the events whose handlers it overrides, in any thread, but only one at a time."""

    def subscribe(self) -> None:
        with lock:
            subscribers.append(self)
            _update_audiences(self)

    def unsubscribe(self) -> None:
        with lock:
            if self in subscribers:
                subscribers.remove(self)
                _update_audiences(self)
        for reference in list(records_with_read_listeners):
            if (record := reference()) is not None:
                self.unsubscribe_from_reads(record)

    def subscribe_to_reads(self, record: StorageScope) -> None:
        if self not in record.read_listeners:
            record.read_listeners += (self,)
            records_with_read_listeners.add(weakref.ref(record, records_with_read_listeners.discard))
        if self not in record.eager_readers:
            record.eager_readers |= {self}
            records_with_eager_readers.add(weakref.ref(record, records_with_eager_readers.discard))

    def back_off_from_reads(self, record: StorageScope) -> None:
        """From now on it needs only a site's first reads of the storage, and the spot checks."""
        record.eager_readers -= {self}
        if not record.eager_readers:
            records_with_eager_readers.discard(weakref.ref(record))

    def unsubscribe_from_reads(self, record: StorageScope) -> None:
        self.back_off_from_reads(record)
        record.read_listeners = tuple(each for each in record.read_listeners if each is not self)
        if not record.read_listeners:
            records_with_read_listeners.discard(weakref.ref(record))

    def reconsider_sites(self) -> None:
        """Its call names, or its interest in call sites, have changed."""
        with lock:
            _update_audiences(self)

    def on_fault(self, error: Exception) -> None:
        """One of its own handlers has raised. If this returns, the event goes on to the next subscriber."""
        raise error


class Event(Generic[*Payload]):
    """One kind of thing that can happen. Its payload is the arguments of its handler."""

    def __init__(self, handler: Callable[[Any, *Payload], None]) -> None:
        self._default, self._name = handler, handler.__name__
        _events.append(self)
        for subscriber in filter(self.is_handled_by, subscribers):
            self.update_audience(subscriber)

    def update_audience(self, subscriber: Subscriber) -> None:
        """One that handles it has subscribed, changed or left. A storage keeps its own audience."""

    def is_handled_by(self, subscriber: Subscriber) -> bool:
        return getattr(type(subscriber), self._name, self._default) is not self._default

    @never_compiled
    def emit_to(self, audience: tuple[Subscriber, ...], *payload: *Payload) -> None:
        """Call each one's handler, under the lock. The calls that a handler makes into PyTorch are not events."""
        with lock, no_torch_function():
            for subscriber in audience:
                try:
                    getattr(subscriber, self._name)(*payload)
                except Exception as error:
                    subscriber.on_fault(error)


class Broadcast(Event[*Payload]):
    """An event for every subscriber that overrides its handler, in the order in which they subscribed."""

    def __init__(self, handler: Callable[[Any, *Payload], None]) -> None:
        self.audience: tuple[Any, ...] = ()
        super().__init__(handler)

    def update_audience(self, subscriber: Subscriber) -> None:
        self.audience = tuple(filter(self.is_handled_by, subscribers))

    def emit(self, *payload: *Payload) -> None:
        if audience := self.audience:
            self.emit_to(audience, *payload)


class CallEvent(Event[*Payload]):
    """An event about a call into PyTorch, for the subscribers whose `names_of` has that call's name."""

    def __init__(self, handler: Callable[[Any, *Payload], None], names_of: Callable[[Any], Iterable[str]]) -> None:
        self._names_of = names_of
        self._names: dict[Subscriber, frozenset[str]] = {}
        self._audiences: dict[str, tuple[Subscriber, ...]] = {}
        self.on_change: Callable[[Subscriber, frozenset[str]], None] = lambda subscriber, names: None
        """It is told whose part in the audiences of which names may have changed."""
        super().__init__(handler)

    def update_audience(self, subscriber: Subscriber) -> None:
        old = self._names.pop(subscriber, frozenset())
        new = frozenset(self._names_of(subscriber) if subscriber in subscribers else ())
        if new:
            self._names[subscriber] = new
        self._audiences = {}
        for names in old, new:
            self.on_change(subscriber, names)

    def audience_of(self, name: str) -> tuple[Subscriber, ...]:
        """It is worked out when first needed. A table for all names would make each block slow to start."""
        if (audience := self._audiences.get(name)) is None:
            with lock:
                audience = self._audiences[name] = tuple(it for it in subscribers if name in self._names.get(it, ()))
        return audience


class GuardEvent(Event[*Payload]):
    """An event for a storage's guard, if it has one. A gradient rests on the guard, so its rules are stricter.

    It cannot be switched off, and its faults are not caught here: the emitter must tell `faults` that a write may
    have been missed. The guard takes the lock itself.
    """

    def emit(self, record: StorageScope, *payload: *Payload) -> None:
        if (guard := record.guard()) is not None:
            getattr(guard, self._name)(*payload)


def _update_audiences(subscriber: Subscriber) -> None:
    for event in _events:
        if event.is_handled_by(subscriber):
            event.update_audience(subscriber)
