"""Traces the forward and the backward of custom autograd Functions.

`apply` cannot be wrapped: programs take it before a block begins, and newer releases have it in C++. But it always
makes a `ctx`, switches gradients off, and then looks up `forward`, and after that `setup_context` if there is one.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import is_grad_enabled
from torch.compiler import is_compiling, is_dynamo_compiling

from torchsan.trace import faults, hooks, racing_saves
from torchsan.trace.hooks import Application
from torchsan.trace.introspection import in_func_transform
from torchsan.trace.private import C, Function, never_compiled, uncompiled_wrapper


class _ThreadState(threading.local):
    """How far this thread's current `Function.apply` has come."""

    new_ctx: weakref.ref[Any] | None = None
    """The ctx whose `forward` is about to be looked up."""
    unfinished: Callable[[], None] | None = None
    """What is left to do after the `setup_context` that is about to be looked up."""
    dirty_marks = 0


_state = _ThreadState()


def note_dirty() -> None:
    """A forward has written to its input, and so cannot be repeated."""
    _state.dirty_marks += 1


def is_checkpoint(function: type) -> bool:
    """Whether it is the Function of `checkpoint(..., use_reentrant=True)`, or a library's copy of it."""
    return function.__name__ == "CheckpointFunction"


def wraps_custom_operator(function: type) -> bool:
    """Whether `torch.library` made it. Its forward is one operator, and its `ctx` is the user's."""
    return function.__name__.startswith("GeneratedBackwardFor_")


def is_pytorchs(function: type) -> bool:
    """Whether PyTorch itself decides what is on its `ctx`, as for DDP, FSDP and compiled code."""
    return function.__module__.startswith("torch.") and not wraps_custom_operator(function)


def is_in_forward() -> bool:
    """Whether a custom Function's forward is running. Unlike `no_grad`, it switches forward-mode gradients off too."""
    return not C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def keeps_graph() -> bool:
    """Whether the running backward pass has `retain_graph`."""
    return bool(C._autograd._get_current_graph_task_keep_graph())


def constructing_ctx(original: Function) -> Function:
    @never_compiled
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if is_grad_enabled() and not is_compiling():
            _state.new_ctx = weakref.ref(self)

    return __init__


def looking_up(original: Function) -> Function:
    """Wraps `__getattribute__` of the Functions' metaclass. Only `apply` itself is given a wrapper."""

    @never_compiled
    def __getattribute__(function: type, name: str) -> Any:
        found = original(function, name)
        if name == "forward" and not is_dynamo_compiling() and _state.new_ctx is not None and not is_grad_enabled():
            ctx, _state.new_ctx = _state.new_ctx(), None
            if ctx is not None and type(ctx) is original(function, "_backward_cls") and any(ctx.needs_input_grad):
                return partial(_run_forward, function, ctx, found)
        elif name == "setup_context" and not is_dynamo_compiling() and _state.unfinished is not None:
            finish, _state.unfinished = _state.unfinished, None
            return partial(_run_setup, found, finish)
        return found

    return __getattribute__


@uncompiled_wrapper
def _run_forward(function: type, ctx: Any, forward: Function, /, *args: Any, **kwargs: Any) -> Any:
    application = _begin(function)
    if application is None:
        return forward(*args, **kwargs)
    try:
        result = forward(*args, **kwargs)
    finally:
        _contained(application.stop)
    if args and args[0] is ctx:
        _contained(application.finish, ctx, args[1:], result)
    else:
        _state.unfinished = partial(_contained, application.finish, ctx, args, result)
    return result


@never_compiled
def _contained(method: Function, *args: Any) -> None:
    with faults.caught(faults.report_or_raise):
        method(*args)


@uncompiled_wrapper
def _run_setup(setup_context: Function, finish: Callable[[], None], *args: Any) -> Any:
    result = setup_context(*args)
    finish()
    return result


@never_compiled
def _begin(function: type) -> Application | None:
    try:
        ours = None if in_func_transform() else hooks.top()
        return ours.applying(function) if isinstance(ours, hooks.Hooks) else None
    except Exception as error:
        faults.report_or_raise(error)
        return None


def is_apply_in_python() -> bool:
    """Then it passes each call on to its base class, also where the program has taken `apply` before the block."""
    return isinstance(vars(torch.autograd.Function).get("apply"), classmethod)


def applying(original: Any) -> Any:
    """No mode sees a Function's saves, so this repeats a call as `racing_saves.py` describes."""

    @uncompiled_wrapper
    def apply(function: type, /, *args: Any, **kwargs: Any) -> Any:
        run, marks = original.__get__(None, function), _state.dirty_marks
        try:
            return run(*args, **kwargs)
        except RuntimeError as error:
            if _state.dirty_marks != marks or not racing_saves.may_repeat(error):
                raise
        return racing_saves.call_again(run, args, kwargs)

    return classmethod(apply)


def wrap_backward(ctx: Any, wrapper: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """Have the engine call `wrapper(ctx, backward)`, also after the block. It finds these methods on the instance."""
    for name in ("apply", "apply_boxed"):
        if hasattr(type(ctx), name):
            setattr(ctx, name, partial(_run_backward, weakref.ref(ctx), name, wrapper))


@uncompiled_wrapper
def _run_backward(reference: weakref.ref[Any], name: str, wrapper: Function, *grads: Any) -> Any:
    ctx = reference()
    return wrapper(ctx, partial(getattr(type(ctx), name), ctx, *grads))
