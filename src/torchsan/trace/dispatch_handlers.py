"""Lets the fast way trace the writes that a `__torch_dispatch__` makes of its own accord.

While such a handler runs, PyTorch switches off every dispatch key above `Python`, and moves no version. Where our key
is one of those, the handlers of the program's tensor subclasses and dispatch modes are wrapped to switch it on again.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any, cast

from torchsan.trace import tracer
from torchsan.trace.kernels import KernelTracer
from torchsan.trace.private import uncompiled_wrapper

_HANDLER, _HOOK = "__torch_dispatch__", "__init_subclass__"


class Handlers:
    """The patch that wraps the handler of each subclass of `Tensor` or `TorchDispatchMode`, also of later ones."""

    def __init__(self, base: type) -> None:
        self._base: Any = base
        self._own_hook = vars(base).get(_HOOK)
        self._originals: weakref.WeakKeyDictionary[type, Any] = weakref.WeakKeyDictionary()

    def apply(self) -> None:
        def __init_subclass__(cls: type, /, **kwargs: Any) -> None:
            hook = self._own_hook.__get__(None, cls) if self._own_hook else getattr(super(self._base, cls), _HOOK)
            hook(**kwargs)
            self._wrap(cls)

        setattr(self._base, _HOOK, classmethod(uncompiled_wrapper(__init_subclass__)))
        kinds = [self._base]
        for kind in kinds:
            kinds += type.__subclasses__(kind)
            self._wrap(kind)

    def revert(self) -> None:
        if self._own_hook:
            setattr(self._base, _HOOK, self._own_hook)
        else:
            delattr(self._base, _HOOK)
        for kind, original in list(self._originals.items()):
            current = vars(kind).get(_HANDLER)
            if getattr(_function_of(current), "__wrapped__", None) is _function_of(original):
                setattr(kind, _HANDLER, original)
        self._originals.clear()

    def _wrap(self, kind: type) -> None:
        handler: Any = vars(kind).get(_HANDLER)
        # PyTorch's own handlers write only what the operator does.
        is_foreign = handler is not None and str(kind.__module__).partition(".")[0] not in ("torch", "torchsan")
        if is_foreign and kind not in self._originals and inspect.isfunction(function := _function_of(handler)):
            self._originals[kind] = handler
            setattr(kind, _HANDLER, _traced(function) if function is handler else type(handler)(_traced(function)))


def _function_of(handler: Any) -> Any:
    return handler.__func__ if isinstance(handler, classmethod | staticmethod) else handler


def _traced(handler: Callable[..., Any]) -> Callable[..., Any]:
    traced_again = cast(KernelTracer, tracer.current()).traced_again

    @uncompiled_wrapper
    @functools.wraps(handler)
    def traced(*args: Any, **kwargs: Any) -> Any:
        with traced_again():
            return handler(*args, **kwargs)

    return traced
