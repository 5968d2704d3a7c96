"""Where a scope may open or close in the middle of a program, whose own `with` blocks do not nest with it."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import NamedTuple

import torch

from torchsan.trace import faults, functions, hook_stack, tracer
from torchsan.trace.devices import is_capturing
from torchsan.trace.events import Call
from torchsan.trace.introspection import is_transformed
from torchsan.trace.listeners import Listener
from torchsan.trace.private import C, dispatch_modes, is_in_backward, is_in_forward_mode, never_compiled
from torchsan.trace.sites import OUR_FOLDER, TORCH_FOLDER
from torchsan.trace.threads import this_thread

# These run a whole program or a loop of it, and keep no state that a scope's edge could split.
_HOSTS = (
    *(OUR_FOLDER + name for name in ("__main__.py", "cli.py", "runner.py", "run" + os.sep)),
    *(
        TORCH_FOLDER + name.replace("/", os.sep)
        for name in (
            "amp/autocast_mode.py",
            "distributed/elastic/",
            "distributed/launch",
            "distributed/run.py",
            "multiprocessing/pool.py",
            "multiprocessing/spawn.py",
            "nn/modules/container.py",
            "utils/_contextlib.py",
            "utils/data/",
        )
    ),
)
_HOST_FUNCTIONS = {
    torch.nn.Module._call_impl.__code__.co_filename: ("_wrapped_call_impl", "_call_impl", "inner"),
    os.path.join(OUR_FOLDER, "trace", "threads.py"): ("bootstrap",),
    os.path.join(OUR_FOLDER, "trace", "thread_pools.py"): ("__call__",),
}
_HANDLERS = frozenset({"__torch_function__", "__torch_dispatch__"})
_OFF_IN_DISPATCH_HANDLERS = C.DispatchKey.PythonTLSSnapshot


class Obstacle(NamedTuple):
    """Why this is no safe point."""

    reason: str
    """It follows "the program was"."""
    frame: FrameType | None = None
    """A frame that must return first."""


def obstacle_at(innermost: FrameType) -> Obstacle | None:
    """What keeps a scope from opening or closing on this thread, which is at that frame."""
    frame: FrameType | None = innermost
    outermost = None
    while frame is not None:
        if _must_return_first(frame):
            outermost = frame
        frame = frame.f_back
    if outermost is not None:
        return Obstacle(f"inside `{outermost.f_code.co_qualname}`", outermost)
    reason = _state_in_the_way()
    return Obstacle(reason) if reason else None


def _must_return_first(frame: FrameType) -> bool:
    """True of most of PyTorch: backward, a step, a checkpoint, the compiler, a transform. And of our own tracing."""
    file, name = frame.f_code.co_filename, frame.f_code.co_name
    if not file.startswith((TORCH_FOLDER, OUR_FOLDER)):
        return name in _HANDLERS
    return not file.startswith(_HOSTS) and name not in _HOST_FUNCTIONS.get(file, ())


def _state_in_the_way() -> str | None:
    """For what shows in no frame: PyTorch's C++ may call the program directly, and a `with` block leaves none."""
    if (
        is_in_backward()
        or functions.is_in_forward()
        or C._dispatch_tls_is_dispatch_key_excluded(_OFF_IN_DISPATCH_HANDLERS)
    ):
        return "inside an operator or a backward pass"
    if (is_transformed() and not is_in_forward_mode()) or not hook_stack.is_enabled():
        return "being traced or transformed"
    if any(not scope.is_window for scope in this_thread.scopes):
        return "inside a torchsan block of its own"
    if torch.cuda.is_initialized() and is_capturing(torch.device("cuda")):
        return "capturing a CUDA graph"
    writes = tracer.current()
    # The end of either would take our dispatch mode off, or leave half of it on.
    if writes.own_modes and (torch.is_inference_mode_enabled() or len(dispatch_modes()) > writes.is_on()):
        return "in inference mode or under a dispatch mode, and writes are traced in the portable way"
    return None


class LeftoverThreads(Listener):
    """Takes each thread out of the windows that have closed, soon after its next call into PyTorch.

    A thread can only do that itself, and not inside the call, so a profile function waits for the safe point.
    """

    def after_any_call(self, call: Call) -> None:
        if sys.getprofile() is None and any(scope.is_window and not scope.is_open for scope in this_thread.scopes):
            sys.setprofile(_leave_closed_windows)

    def on_fault(self, error: Exception) -> None:
        self.unsubscribe()
        faults.report(error)


@never_compiled
def _leave_closed_windows(frame: FrameType, event: str, argument: object) -> None:
    with faults.caught(faults.report):
        if event != "return" and not _must_return_first(frame):
            sys.setprofile(None)  # if this is no safe point, the next call brings another try
            if obstacle_at(frame) is None:
                for scope in this_thread.scopes:
                    if not scope.is_open:
                        scope.leave_thread()
