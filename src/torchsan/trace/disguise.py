"""Keeps a program from noticing that it is watched."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch.compiler import is_dynamo_compiling
from torch.jit._builtins import _register_builtin

from torchsan.trace import calls, hooks, kernels
from torchsan.trace.patching import replaces
from torchsan.trace.private import C, never_compiled
from torchsan.trace.sites import frames
from torchsan.trace.tracebacks import is_scaffolding

Function = Callable[..., Any]

_handing_over = torch.overrides.handle_torch_function.__code__


@replaces(torch.overrides, "has_torch_function")
def _asking(original: Function) -> Function:
    """Attention layers leave their fast paths, and give other numbers, if they see a function mode."""

    @never_compiled
    def has_torch_function(relevant: Any) -> Any:
        if is_dynamo_compiling() or not sys._getframe(1).f_globals["__name__"].startswith("torch.nn.modules."):
            return original(relevant)
        with calls.paused():
            return original(relevant)

    _register_builtin(has_torch_function, "aten::has_torch_function")
    return has_torch_function


@replaces(C._autograd, "_push_saved_tensors_default_hooks")
def _pushing(original: Function) -> Function:
    @never_compiled
    def push(pack: Function, unpack: Function) -> None:
        (original if is_dynamo_compiling() else hooks.push_foreign)(pack, unpack)

    return push


@replaces(C._autograd, "_saved_tensors_hooks_disable")
def _disabling(original: Function) -> Function:
    @never_compiled
    def disable(*args: Any, **kwargs: Any) -> None:
        hooks.lift()
        try:
            original(*args, **kwargs)
        finally:
            if C._autograd._saved_tensors_hooks_is_enabled():
                hooks.lower()

    return disable


@replaces(C._autograd, "_saved_tensors_hooks_enable")
def _enabling(original: Function) -> Function:
    @never_compiled
    def enable() -> None:
        original()
        hooks.lower()

    return enable


@replaces(torch.autograd.function.BackwardCFunction, "saved_tensors", is_lasting=True)
def _unpacking(original: Any) -> property:
    """It lasts, since backward may come after the block."""

    @never_compiled
    def saved_tensors(self: Any) -> Any:
        return hooks.with_originals(lambda: original.__get__(self))

    return property(saved_tensors)


@replaces(warnings, "_showwarnmsg")
def _warning(original: Function) -> Function:
    """A warning names the caller of an operation, which is now our own frame. Give it back to the real caller."""

    def show(message: warnings.WarningMessage) -> None:
        if not is_scaffolding(message.filename):
            return original(message)  # type: ignore[no-any-return]
        stack = list(frames(sys._getframe(1)))
        at = next((at for at, frame in enumerate(stack) if frame.f_code.co_filename == message.filename), None)
        if at is None:
            return original(message)  # type: ignore[no-any-return]
        stack[at].f_globals.get("__warningregistry__", {}).clear()
        while at + 1 < len(stack) and is_scaffolding(stack[at].f_code.co_filename):
            at += 1
            if stack[at].f_code is _handing_over:
                at = min(at + 2, len(stack) - 1)  # the function that handed over has been entered twice
        frame, scope = stack[at], stack[at].f_globals
        registry = scope.setdefault("__warningregistry__", {})
        place = frame.f_code.co_filename, frame.f_lineno
        return warnings.warn_explicit(message.message, message.category, *place, scope.get("__name__"), registry)

    return show


@replaces(torch._ops, "_compute_keyset")
def _dispatching(original: Function) -> Function:
    """Operators such as `torch.cond` are dispatched in Python, which knows nothing of falling through our key."""

    @never_compiled
    def compute_keyset(*args: Any) -> Any:
        return original(*args) - kernels.keys()

    return compute_keyset


@replaces(torch.utils.checkpoint, "_current_user_saved_tensors_hooks")
def _asking_for_hooks(original: Function) -> Function:
    """Selective checkpointing treats the user's hooks specially, and ours are not the user's."""

    @never_compiled
    def user_hooks() -> Any:
        ours = None if is_dynamo_compiling() else hooks.top()
        if not isinstance(ours, hooks.Hooks):
            return original()
        pair = ours.inner
        while pair is not None and hasattr(pair[0], "_user_hooks"):
            pair = pair[0]._user_hooks
        return pair

    return user_hooks
