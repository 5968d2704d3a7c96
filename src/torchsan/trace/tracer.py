"""Chooses how writes are traced: the fast way if it passes a self-test on this PyTorch, and else the portable one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

import torch

from torchsan.trace.dispatch_mode import PortableTracer
from torchsan.trace.kernels import KEY_NAMES, KernelTracer
from torchsan.trace.listeners import Listener
from torchsan.trace.private import never_compiled, sequence_number, unobserved, version_of
from torchsan.trace.storage_records import record_of
from torchsan.trace.support import TracerSettingError, UnsupportedTorch
from torchsan.trace.writes import Write

VARIABLE = "TORCHSAN_TRACER"


class WriteTracer(Protocol):
    """Hands each write to `WritingOperator.run` before it happens, but after autograd's saves for that operator."""

    name: str
    method: str
    own_modes: int
    """How many of a traced thread's dispatch modes are the tracer's."""

    def register_new(self) -> None:
        """Cover the operators that have been defined since the last call."""

    def is_on(self) -> bool:
        """In this thread. The autograd engine's threads inherit that from the thread that calls backward."""

    def start(self) -> None: ...
    def stop(self) -> None: ...

    @property
    def untraced(self) -> Callable[[], AbstractContextManager[Any]]:
        """Makes a context in which this thread's writes need not be traced."""


_WAYS: dict[str, list[Callable[[], WriteTracer]]] = {
    "fast": [partial(KernelTracer, name) for name in KEY_NAMES],
    "portable": [PortableTracer],
}

_lock = threading.RLock()
_chosen: WriteTracer | None = None
rejected: list[str] = []
"""Why the tracers that come before the chosen one are not used."""


def current() -> WriteTracer:
    """The tracer of this process, chosen at the first call. Raises UnsupportedTorch if none works."""
    return _chosen or _choose()


def wanted() -> str | None:
    """The way that the environment asks for."""
    way = os.environ.get(VARIABLE, "").strip().lower()
    if way not in ("", "auto", *_WAYS):
        raise TracerSettingError(f"{VARIABLE} must be fast, portable or auto, not {os.environ[VARIABLE]!r}")
    return way if way in _WAYS else None


@never_compiled
def _choose() -> WriteTracer:
    global _chosen
    way = wanted()
    with _lock:
        if _chosen is None and not rejected:
            _chosen = _first_that_works(_WAYS[way] if way else [make for each in _WAYS.values() for make in each])
        if _chosen is None:
            which = f"the {way} way of tracing, which {VARIABLE} asks for," if way else "tracing writes"
            raise UnsupportedTorch(f"{which} fails: {'; '.join(rejected)}")
        return _chosen


def _first_that_works(candidates: list[Callable[[], WriteTracer]]) -> WriteTracer | None:
    for make in candidates:
        try:
            tracer = make()
            tracer.register_new()
            _self_test(tracer)
        except Exception as error:
            is_ours = isinstance(error, UnsupportedTorch)
            rejected.append(getattr(error, "reason", "") if is_ours else f"{type(error).__name__}: {error}")
        else:
            return tracer
    return None


class _SelfTestListener(Listener):
    """Notes what a tensor holds when its `before_write` event comes, and whether autograd has made its node by then."""

    def __init__(self) -> None:
        self.seen: list[tuple[list[float], bool]] = []
        self.first_node = sequence_number()

    def before_write(self, write: Write) -> None:
        with unobserved():
            self.seen.append((write.target.tolist(), sequence_number() > self.first_node))


def _self_test(tracer: WriteTracer) -> None:
    """It saves nothing, draws no random number and runs no backward, after which a process could not fork."""
    with unobserved(), torch.enable_grad():
        target, weight = torch.zeros(1, device="cpu"), torch.ones(1, device="cpu", requires_grad=True)
        listener, record = _SelfTestListener(), record_of(target)
        assert record is not None
        record.write_listeners[listener] = None
        tracer.start()
        try:
            if not tracer.is_on():
                raise UnsupportedTorch(f"{tracer.method} cannot be switched on")
            target.add_(target.cos())
            torch._foreach_mul_([target], 2.0)
            target.add_(weight)
        finally:
            tracer.stop()
        target.add_(1)
        outcome = listener.seen, target.tolist(), version_of(target)
    if outcome != ([([0], False), ([1], False), ([2], True)], [4], 4):
        raise UnsupportedTorch(f"{tracer.method} failed the self-test, with {outcome}")
