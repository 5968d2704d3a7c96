"""Threads that work for another one: the autograd engine's on a device, and DataParallel's.

Such a thread has none of the user's frames, and the engine's have none of our thread-local state. Both are found on the
thread that waits for it.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Protocol

from torch.nn.parallel import parallel_apply
from torch.overrides import TorchFunctionMode

from torchsan.source.ownership import is_user_code
from torchsan.trace import faults
from torchsan.trace.private import is_in_backward


class InheritableScope(Protocol):
    """A `scope.Scope`, as the threads that take it over from another need to know it."""

    is_open: bool
    is_window: bool
    traces_calls: bool
    traces_saves: bool

    def before_other_thread(self, *, may_compute: bool) -> None: ...
    def keep_patches(self, until: ExitStack) -> None: ...
    def enter_thread(self) -> None: ...
    def leave_thread(self) -> None: ...


@dataclass(slots=True, eq=False)
class Caller:
    """A thread that waits, in `backward` or in `parallel_apply`, while others do its work."""

    frame: FrameType
    scopes: tuple[InheritableScope, ...]
    is_outermost: bool = True
    ident: int = field(default_factory=threading.get_ident)
    hooks: list[Any] = field(default_factory=list)
    """Its saved-tensor hooks, where PyTorch cannot be asked for them."""
    older_nodes: set[Any] = field(default_factory=set)
    """The graph that a backward with `create_graph` walks on a device."""


class _ThreadState(threading.local):
    """How this thread is being traced."""

    scopes: tuple[InheritableScope, ...] = ()
    call_mode: TorchFunctionMode | None = None
    was_traced = False
    """Whether writes were traced before the first scope, as they are on the autograd engine's threads."""
    callers: tuple[Caller, ...] = ()
    """Set in DataParallel's threads."""


this_thread = _ThreadState()
_pytorchs: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
in_backward: list[Caller] = []
"""The backward calls under way, oldest first."""


def engine_callers() -> list[Caller]:
    """On a thread of the autograd engine, the threads that wait for it, nearest first."""
    if not in_backward or not is_in_backward():
        return []
    own, waiting = threading.get_ident(), in_backward[::-1]
    if any(each.ident == own and each.is_outermost for each in waiting):
        return []
    chain: dict[int, Caller] = {}
    for each in waiting:
        if each.ident != own:
            chain.setdefault(each.ident, each)
        if each.is_outermost:
            break
    return list(chain.values())


def callers() -> list[Caller]:
    """The threads that wait for this one, nearest first."""
    return list(this_thread.callers) or engine_callers()


def scopes() -> tuple[InheritableScope, ...]:
    """The scopes that this thread's work belongs to."""
    if not in_backward:
        return this_thread.scopes
    inherited = [scope for caller in engine_callers()[:1] for scope in caller.scopes]
    return tuple(dict.fromkeys([*inherited, *this_thread.scopes]))


def others_may_compute() -> bool:
    """Whether another thread is alive that may write to the tensors that this one saves."""
    return any(each.ident != threading.get_ident() and _may_compute(each) for each in threading.enumerate())


def is_pytorchs_request() -> bool:
    """Whether PyTorch itself is starting a thread or giving it work, as the compiler and DataParallel do."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_code(frame.f_code.co_filename):
        if frame.f_globals.get("__name__", "").startswith("torch."):
            return True
        frame = frame.f_back
    return False


def _may_compute(other: Any) -> bool:
    """False for PyTorch's threads, and for a library's daemon, such as the monitor of a progress bar."""
    if other in _pytorchs:
        return False
    function = getattr(other, "_target", None) or other.run
    code = getattr(getattr(function, "func", function), "__code__", None)
    return not other.daemon or code is None or is_user_code(code.co_filename)


def starting(original: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    """Wraps `Thread.start`, so that a new thread is in the scopes of the one that starts it."""

    def start(self: Any) -> None:
        lasting = ExitStack()
        with faults.caught(faults.report_or_raise):
            if self.ident is None and (inherited := [scope for scope in scopes() if scope.is_open]):
                _inherit(self, inherited, lasting, sys._getframe(1))
        try:
            return original(self)
        except RuntimeError:
            lasting.close()
            raise

    return start


def _inherit(new: Any, inherited: list[InheritableScope], lasting: ExitStack, starter: FrameType) -> None:
    """Have the thread enter these scopes before it runs, and close `lasting` at its end."""
    if is_pytorchs_request():
        _pytorchs.add(new)
    inherited[0].before_other_thread(may_compute=_may_compute(new))
    if not new.daemon:  # which may never end
        inherited[0].keep_patches(lasting)
    waiting = (Caller(starter, ()), *callers()) if starter.f_code is parallel_apply.__code__ else ()
    if waiting:
        _pass_on_exit(new)

    def bootstrap() -> None:
        del new._bootstrap_inner
        this_thread.callers = waiting
        lasting.callback(vars(this_thread).clear)
        try:
            with faults.caught():  # or `start` would wait for ever
                for scope in inherited:
                    lasting.callback(scope.leave_thread)
                    scope.enter_thread()
            new._bootstrap_inner()
        finally:
            with faults.caught(faults.report):
                lasting.close()

    new._bootstrap_inner = bootstrap


def _pass_on_exit(worker: Any) -> None:
    """`parallel_apply` passes on only an `Exception`. Have `join` raise a SystemExit too, as from `--fail-fast`."""
    exits: list[SystemExit] = []

    def run() -> None:
        try:
            type(worker).run(worker)
        except SystemExit as leaving:
            exits.append(leaving)
        finally:
            del worker.run

    def join(timeout: float | None = None) -> None:
        del worker.join
        worker.join(timeout)
        if exits:
            raise exits.pop()

    worker.run, worker.join = run, join
