"""Traces `torch.FloatTensor(...)`, the other typed constructors, and `Variable(...)`, which no mode sees.

`torch.FloatTensor` is a type that cannot be patched, and that programs also pass around and compare. So it is taken
out of its module, whose `__getattr__` then gives the type itself, except to a user's line that is about to call it.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, ModuleType
from typing import Any

from torch.compiler import is_dynamo_compiling

from torchsan.source.sites import node_at
from torchsan.trace import faults
from torchsan.trace.bus import subscribers
from torchsan.trace.call_events import report_call
from torchsan.trace.private import CALLER, never_compiled
from torchsan.trace.sites import USER, owners

_NAMES = [f"{each}Tensor" for each in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte")]


class Lookups:
    """The patch that takes the typed constructors out of one module, `torch` or `torch.cuda`."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._taken: dict[str, Any] = {}

    def apply(self) -> None:
        names = vars(self._module)
        self._taken = {name: names[name] for name in (*_NAMES, "__getattr__") if name in names}
        names["__getattr__"] = self._look_up
        for name in _NAMES:
            names.pop(name, None)

    def revert(self) -> None:
        names = vars(self._module)
        for name, value in self._taken.items():
            if name == "__getattr__" or name not in names:
                names[name] = value
        if names.get("__getattr__") == self._look_up:
            del names["__getattr__"]

    @never_compiled
    def _look_up(self, name: str) -> Any:
        if name in self._taken:
            frame = sys._getframe(CALLER - 1).f_back
            is_traced = subscribers and frame and _is_about_to_call(frame.f_code, frame.f_lasti, name)
            return partial(_construct, self._taken[name]) if is_traced else self._taken[name]
        if "__getattr__" in self._taken:
            return self._taken["__getattr__"](name)
        raise AttributeError(f"module {self._module.__name__!r} has no attribute {name!r}")


@faults.contained
@lru_cache(maxsize=4096)
def _is_about_to_call(code: CodeType, lasti: int, name: str) -> bool:
    node: Any = node_at(code, lasti) if owners[code.co_filename] == USER else None
    return isinstance(node, ast.Attribute) and node.attr == name and getattr(vars(node)["parent"], "func", None) is node


@never_compiled
def _construct(kind: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    tensor = kind(*args, **kwargs)
    report_call("Tensor", tensor, *args, **kwargs)
    return tensor


def wrapping(original: Callable[..., Any]) -> Callable[..., Any]:
    @never_compiled
    def __call__(cls: type, *args: Any, **kwargs: Any) -> Any:
        tensor = original(cls, *args, **kwargs)
        if not is_dynamo_compiling():
            report_call("Variable", tensor, *args, **kwargs)
        return tensor

    return __call__
