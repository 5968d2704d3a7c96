"""The events of a running program. Each is a method of `Listener` or of `Guard`, and a constant that emits it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Protocol

from torch import Tensor
from torch.nn import Module, Parameter

from torchsan.trace.bus import Broadcast, CallEvent, Event, GuardEvent, Subscriber
from torchsan.trace.events import Backward, Call, Step
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord
from torchsan.trace.writes import Write


class Interest(NamedTuple):
    """Which of the calls at one site a listener gets. `call_plans.py` has a picture."""

    first_calls: float = math.inf
    """After so many in a row without a `keep_listening`, it gets only spot checks."""
    situations: int = 0
    """And the calls that are in one of these `situations`."""


EVERY_TIME = Interest()
FIRST_CALLS = 16
AT_FIRST = Interest(FIRST_CALLS)
"""For a listener that a missed call can cost a finding, but never lead to a false one."""


class Listener(Subscriber):
    """Observes a running program. Override the handlers of the events that you want, and `subscribe`."""

    before_call_names: frozenset[str] = frozenset()
    """The calls that `before_call` gets. `ANY_WRITING_CALL` stands for every call that writes."""
    after_call_names: frozenset[str] = frozenset()
    """The calls that `after_call` gets."""
    next_node_wanted = 0
    """`after_new_nodes` gets no call until PyTorch's `sequence_number` has passed this, which costs nearly nothing."""
    has_news = False

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        """Which of the calls with this name it wants from there. The answer is kept until `reconsider_sites`."""
        return EVERY_TIME

    def keep_listening(self) -> None:
        """Say in `before_call` or `after_call` that the site has not been quiet."""
        self.has_news = True

    def on_new_site(self, site: CallSite) -> None:
        """The first call there is about to be made."""

    def before_call(self, call: Call) -> None: ...
    def after_call(self, call: Call) -> None: ...
    def after_any_call(self, call: Call) -> None:
        """Any call has returned. This slows every call down, so subscribe only for a while."""

    def call_failed(self, call: Call, error: Exception) -> None: ...
    def after_new_nodes(self, call: Call) -> None:
        """A call has added to autograd's graph, in the thread that began to watch."""

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        """A call gets a tensor on a storage given to `subscribe_to_reads`: before the call if it writes, else after."""

    def before_write(self, write: Write) -> None:
        """A storage that has this listener among its `write_listeners` is about to change."""

    def before_any_write(self, write: Write) -> None:
        """Any tensor is about to change, if only its shape. To ask for this slows every write down."""

    def before_data_assignment(self, tensor: Tensor) -> None:
        """`tensor.data` is about to be assigned."""

    def after_storage_swap(self, tensor: Tensor, left: StorageRecord) -> None:
        """`set_` or `flatten_parameters` has put the tensor on another storage."""

    def after_export(self, call: Call) -> None:
        """Another library has got the memory of `call.receiver`. The program will get `call.result`."""

    def after_parameter_assignment(self, module: Module, name: str) -> None:
        """The module has got a parameter, or None, under this name, and not by a conversion or by loading."""

    def before_replacing_parameters(self, module: Module) -> None:
        """`to`, `to_empty` or their like, or `load_state_dict(assign=True)`, is about to run on this whole module."""

    def after_replacing_parameters(self, module: Module) -> None: ...
    def after_parameter_deepcopy(self, original: Parameter, memo: dict[int, Any]) -> None:
        """`memo` has all that this `deepcopy` has made so far, by the `id` of the originals."""

    def after_torch_save(self, saved: object) -> None:
        """`torch.save` has written this object."""

    def before_backward(self, backward: Backward) -> None: ...
    def backward_failed(self, backward: Backward, error: Exception) -> None: ...
    def after_backward(self, backward: Backward) -> None: ...
    def after_step(self, step: Step) -> None: ...


BEFORE_CALL = CallEvent(Listener.before_call, lambda listener: listener.before_call_names)
AFTER_CALL = CallEvent(Listener.after_call, lambda listener: listener.after_call_names)
ON_NEW_SITE = Broadcast(Listener.on_new_site)
AFTER_ANY_CALL = Broadcast(Listener.after_any_call)
CALL_FAILED = Broadcast(Listener.call_failed)
AFTER_NEW_NODES = Broadcast(Listener.after_new_nodes)
ON_READ = Event(Listener.on_read)
BEFORE_WRITE = Event(Listener.before_write)
BEFORE_ANY_WRITE = Broadcast(Listener.before_any_write)
BEFORE_DATA_ASSIGNMENT = Broadcast(Listener.before_data_assignment)
AFTER_STORAGE_SWAP = Broadcast(Listener.after_storage_swap)
AFTER_EXPORT = Broadcast(Listener.after_export)
AFTER_PARAMETER_ASSIGNMENT = Broadcast(Listener.after_parameter_assignment)
BEFORE_REPLACING_PARAMETERS = Broadcast(Listener.before_replacing_parameters)
AFTER_REPLACING_PARAMETERS = Broadcast(Listener.after_replacing_parameters)
AFTER_PARAMETER_DEEPCOPY = Broadcast(Listener.after_parameter_deepcopy)
AFTER_TORCH_SAVE = Broadcast(Listener.after_torch_save)
BEFORE_BACKWARD = Broadcast(Listener.before_backward)
BACKWARD_FAILED = Broadcast(Listener.backward_failed)
AFTER_BACKWARD = Broadcast(Listener.after_backward)
AFTER_STEP = Broadcast(Listener.after_step)


class Guard(Protocol):
    """Keeps the values that autograd has saved from one storage, and so gets each event that could lose them.

    `undo.listening_journal.ListeningJournal` implements it. A storage has a guard only while it has live saves.
    """

    def before_write(self, write: Write) -> None: ...
    def after_write(self, write: Write, version_moves: int) -> None: ...
    def before_export(self) -> None:
        """Code that cannot be traced is about to get the memory."""

    def before_release(self) -> None:
        """The storage is about to shrink, or to be freed."""

    def before_rebinding(self, tensor: Tensor, new: Tensor | None) -> None:
        """The tensor is about to move to other memory: that of `new`, if it is known."""

    def version_moved(self, tensor: Tensor, moves: int) -> None:
        """A write to another storage has moved a version counter that tensors on this one may share."""

    def marked_dirty(self, tensor: Tensor) -> None:
        """A custom Function has called `mark_dirty`, so autograd will move the tensor's version."""


GUARD_BEFORE_WRITE = GuardEvent(Guard.before_write)
GUARD_AFTER_WRITE = GuardEvent(Guard.after_write)
GUARD_BEFORE_EXPORT = GuardEvent(Guard.before_export)
GUARD_BEFORE_RELEASE = GuardEvent(Guard.before_release)
GUARD_BEFORE_REBINDING = GuardEvent(Guard.before_rebinding)
GUARD_VERSION_MOVED = GuardEvent(Guard.version_moved)
GUARD_MARKED_DIRTY = GuardEvent(Guard.marked_dirty)
