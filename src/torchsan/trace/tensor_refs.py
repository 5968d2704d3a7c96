"""Weak references to tensors that the program cannot notice. `swap_tensors` refuses a tensor that has any other."""

from __future__ import annotations

import weakref
from types import SimpleNamespace
from typing import Any, TypeVar

T = TypeVar("T")


class TensorRef(weakref.ref[T]):
    """Use it in place of `weakref.ref` for each of the program's tensors. After a swap, it gives the same object."""

    __slots__ = ()

    def get(self) -> T | None:
        """As calling it, but safe for a tensor that only a graph still holds."""
        tensor = self()
        if hasattr(tensor, "_fix_weakref"):
            tensor._fix_weakref()  # type: ignore[union-attr]
        return tensor


def without_our_references(module: Any) -> SimpleNamespace:
    """Stands in for the `weakref` module, where PyTorch asks it for a tensor's references."""

    def getweakrefs(tensor: object) -> list[Any]:
        return [each for each in module.getweakrefs(tensor) if type(each) is not TensorRef]

    return SimpleNamespace(**vars(module) | {"getweakrefs": getweakrefs})
