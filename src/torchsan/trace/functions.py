"""Traces the forward and the backward of custom autograd Functions."""

from __future__ import annotations

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling, is_dynamo_compiling

from torchsan.trace import faults, hooks, racing_saves
from torchsan.trace.introspection import in_func_transform
from torchsan.trace.private import C, never_compiled, no_torch_function, uncompiled_wrapper

Function = Callable[..., Any]


class Application(ABC):
    """Follows one call of a custom Function, from the moment that it is made."""

    @abstractmethod
    def finish(self, ctx: Any, args: tuple[Any, ...], result: Any) -> None:
        """Forward has returned or raised. `ctx` is None if no backward will follow."""


class _ThreadState(threading.local):
    dirty: weakref.ref[Any] | None = None
    """The last `ctx` that marked an input dirty."""


_state = _ThreadState()


def note_dirty(ctx: Any) -> None:
    _state.dirty = weakref.ref(ctx)


def is_checkpoint(function: type) -> bool:
    """Whether it is the Function of `checkpoint(..., use_reentrant=True)`, or a library's copy of it."""
    return function.__name__ == "CheckpointFunction"


def wraps_custom_operator(function: type) -> bool:
    """Whether `torch.library` made it. Its forward is one operator, and its `ctx` is the user's."""
    return function.__name__.startswith("GeneratedBackwardFor_")


def is_pytorchs(function: type) -> bool:
    """Whether PyTorch itself decides what is on its `ctx`, as for DDP, FSDP and compiled code."""
    return function.__module__.startswith("torch.") and not wraps_custom_operator(function)


def keeps_graph() -> bool:
    """Whether the running backward pass has `retain_graph`."""
    return bool(C._autograd._get_current_graph_task_keep_graph())


def applying(original: Any) -> Any:
    """`Function.apply` passes each call on to this, also where the program has taken `apply` before the block."""

    @uncompiled_wrapper
    def apply(function: type, /, *args: Any, **kwargs: Any) -> Any:
        run = original.__get__(None, function)
        if is_dynamo_compiling() or not is_grad_enabled():
            return run(*args, **kwargs)
        application, dirty, result = _begin(function), _state.dirty, None
        try:
            result = run(*args, **kwargs)
        except RuntimeError as error:
            if _state.dirty is not dirty or not racing_saves.is_racing_save(error):
                raise
            result = racing_saves.call_again(run, args, kwargs)
        finally:
            if application is not None:
                _finish(application, function, (*args, *kwargs.values()), result, dirty)
        return result

    return classmethod(apply)


@never_compiled
def _begin(function: type) -> Application | None:
    try:
        ours = None if is_compiling() or in_func_transform() else hooks.top()
        return ours.applying(function) if isinstance(ours, hooks.Hooks) else None
    except Exception as error:
        faults.report_untraced(error)
        return None


@never_compiled
def _finish(application: Application, function: Any, args: tuple[Any, ...], result: Any, dirty: object) -> None:
    with no_torch_function():
        application.finish(_ctx_of(function, result, dirty), args, result)


@faults.contained
def _ctx_of(function: Any, result: Any, dirty: object) -> Any:
    nodes = [each.grad_fn for each in (result if isinstance(result, tuple) else [result]) if isinstance(each, Tensor)]
    if nodes and _state.dirty is not None and _state.dirty is not dirty:
        nodes.append(_state.dirty())  # the node of a view that was written hides the Function's
    return next((each for each in nodes if type(each) is function._backward_cls), None)


def wrap_backward(ctx: Any, wrapper: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """Have the engine call `wrapper(ctx, backward)`, also after the block. It finds these methods on the instance."""
    for name in ("apply", "apply_boxed"):
        if hasattr(type(ctx), name):
            setattr(ctx, name, partial(_run_backward, weakref.ref(ctx), name, wrapper))


@uncompiled_wrapper
def _run_backward(reference: weakref.ref[Any], name: str, wrapper: Function, *grads: Any) -> Any:
    ctx = reference()
    return wrapper(ctx, partial(getattr(type(ctx), name), ctx, *grads))
