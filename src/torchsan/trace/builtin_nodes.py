"""While only watching, PyTorch's own backward formulas run without the fast tracer of writes.

Such a formula writes only to tensors of its own making, but often, and each write would pass through Python. So the
tracer is paused when the formula unpacks a save. The engine restores a thread's dispatch keys after each node, which
ends the pause. The node's hooks run before that, so the function mode ends it too, at their first call.
"""

from __future__ import annotations

import threading

from torch import Tensor

from torchsan.trace.events import PLAIN_TYPES, backwards
from torchsan.trace.faults import missed_write_handlers
from torchsan.trace.kernels import KernelTracer
from torchsan.trace.listeners import BEFORE_ANY_WRITE
from torchsan.trace.node_names import is_builtin
from torchsan.trace.private import count_dispatch_modes, count_function_modes, running_node


class _ThreadState(threading.local):
    """What this thread has paused since its last call."""

    paused: KernelTracer | None = None


_state = _ThreadState()


def pause(tracer: KernelTracer, unpacked: Tensor) -> None:
    """For an unpack outside grad mode. `protect` and `frozen` need each write, and a handler may write anywhere."""
    if missed_write_handlers or BEFORE_ANY_WRITE.audience or type(unpacked) not in PLAIN_TYPES:
        return
    if backwards and is_builtin(running_node()) and count_function_modes() and not count_dispatch_modes():
        _state.paused = tracer
        tracer.set_paused(True)


def resume() -> None:
    """For each call that the function mode gets during backward."""
    if (tracer := _state.paused) is not None:
        _state.paused = None
        tracer.set_paused(False)
