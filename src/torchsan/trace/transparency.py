"""Wrappers that keep a program from noticing that it is watched. `patch_table.py` says where each goes."""

from __future__ import annotations

import re
import sys
import warnings
from contextlib import nullcontext
from types import FrameType
from typing import Any, cast

import torch
from torch.compiler import is_dynamo_compiling
from torch.jit._builtins import _register_builtin

from torchsan.trace import faults, hook_stack, hooks, mode_stack, tracer
from torchsan.trace.dispatch_mode import last_error
from torchsan.trace.kernels import KernelTracer
from torchsan.trace.private import CALLER, Function, never_compiled, uncompiled_wrapper
from torchsan.trace.sites import OPERATOR_CALLS, OUR_FOLDER, frames
from torchsan.trace.tracebacks import is_scaffolding

_OPERATORS, _TRACER = re.escape(OPERATOR_CALLS), re.escape(OUR_FOLDER + "trace")
_QUOTED_FROM_US = re.compile(rf"(?s)(\nRuntimeError: )\w+: (.*?)\n\nAt:\n(  {_OPERATORS}.*?)?  {_TRACER}.*")
_LAYERS = "torch.nn.modules."
_HANDLE_TORCH_FUNCTION = torch.overrides.handle_torch_function.__code__


def hiding_call_mode(original: Function) -> Function:
    """Attention layers leave their fast paths, and give other numbers, if they see a function mode."""

    @never_compiled
    def has_torch_function(relevant: Any) -> Any:
        if is_dynamo_compiling():  # which may have taken this wrapper for the original, and then does not know that
            return torch.overrides.has_torch_function_variadic(*relevant)
        if not sys._getframe(CALLER).f_globals.get("__name__", "").startswith(_LAYERS):
            return original(relevant)
        with mode_stack.paused():
            return original(relevant)

    _register_builtin(has_torch_function, "aten::has_torch_function")
    return has_torch_function


def pushing(original: Function) -> Function:
    @never_compiled
    def push(pack: Function, unpack: Function) -> None:
        (original if is_dynamo_compiling() else hooks.push_foreign)(pack, unpack)

    return push


def popping(original: Function) -> Function:
    @never_compiled
    def pop() -> None:
        (original if is_dynamo_compiling() else hooks.pop_foreign)()

    return pop


def disabling(original: Function) -> Function:
    @never_compiled
    def disable(*args: Any, **kwargs: Any) -> None:
        hooks.suspend()
        try:
            original(*args, **kwargs)
        finally:
            if hook_stack.is_enabled():
                hooks.resume()

    return disable


def enabling(original: Function) -> Function:
    @never_compiled
    def enable() -> None:
        original()
        hooks.resume()

    return enable


def unpacking(original: Any) -> property:
    @never_compiled
    def saved_tensors(self: Any) -> Any:
        return hooks.with_originals(lambda: original.__get__(self))

    return property(saved_tensors)


def relocating_warnings(original: Function) -> Function:
    """A warning names the caller of an operation, which is now our own frame. Give it back to the real caller."""

    def show(message: warnings.WarningMessage) -> None:
        try:
            frame = _real_caller(message.filename, sys._getframe(1))
        except Exception as error:
            faults.report(error)
            frame = None
        if frame is None:
            return original(message)  # type: ignore[no-any-return]
        registry = frame.f_globals.setdefault("__warningregistry__", {})
        place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__")
        return warnings.warn_explicit(message.message, message.category, *place, registry)

    return show


def _real_caller(filename: str, start: FrameType) -> FrameType | None:
    """The frame that a warning would name if ours were not there; None if it names none of ours."""
    if not is_scaffolding(filename) and filename != OPERATOR_CALLS:
        return None
    stack = list(frames(start))
    at = next((at for at, frame in enumerate(stack) if frame.f_code.co_filename == filename), None)
    if at is None or not any(is_scaffolding(frame.f_code.co_filename) for frame in stack[at : at + 2]):
        return None
    stack[at].f_globals.get("__warningregistry__", {}).clear()
    if filename == OPERATOR_CALLS:  # where our dispatch mode has passed an operator on
        at += 1
    while at + 1 < len(stack) and is_scaffolding(stack[at].f_code.co_filename):
        at += 1
        if stack[at].f_code is _HANDLE_TORCH_FUNCTION:
            at = min(at + 2, len(stack) - 1)  # the function that handed over has been entered twice
    return None if is_scaffolding(stack[at].f_code.co_filename) else stack[at]


def hiding_dispatch_key(original: Function) -> Function:
    """Operators such as `torch.cond` are dispatched in Python, which knows nothing of falling through our key."""

    keys = cast(KernelTracer, tracer.current()).keys

    @never_compiled
    def compute_keyset(*args: Any) -> Any:
        return original(*args) - keys

    return compute_keyset


class SubclassConstructor:
    """Stands for `Tensor.__new__`. A dispatch mode makes a plain `Tensor` of each result, which cannot be a subclass's.

    The compiler is given the original, since it knows functions by identity, from the time that it is imported.
    """

    def __init__(self, original: Function) -> None:
        @uncompiled_wrapper
        def __new__(cls: type, *args: Any, **kwargs: Any) -> Any:
            with nullcontext() if cls is torch.Tensor or is_dynamo_compiling() else tracer.current().untraced():
                return original(cls, *args, **kwargs)

        self._original, self._wrapper = original, __new__

    @never_compiled
    def __get__(self, instance: object, owner: type | None = None) -> Function:
        asker = sys._getframe(CALLER - 1).f_back
        is_compiler = asker is not None and asker.f_globals.get("__name__", "").startswith("torch._dynamo")
        return self._original if is_compiler else self._wrapper


def running_script(original: Function) -> Function:
    """TorchScript adds our stack to an error that has passed through a kernel, and drops the text after a mode."""

    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(self, *args, **kwargs)
        except RuntimeError as error:
            if len(error.args) == 1 and isinstance(error.args[0], str):
                text = _QUOTED_FROM_US.sub(r"\1\2\n", error.args[0])
                error.args = (f"{text[:-1]}{last_error.text}\n" if text.endswith("\nRuntimeError: \n") else text,)
            raise

    return __call__


def hiding_hooks(original: Function) -> Function:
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
