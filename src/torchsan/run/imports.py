"""Waits for the program's own `import torch`.

Scripts set OMP_NUM_THREADS, CUDA_VISIBLE_DEVICES and the like before that line, so importing torch for them would
change what they do. Like `registry.py`, this imports nothing slow.
"""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Callback = Callable[[], object]


def after_torch_import(callback: Callback, before: Callback = bool) -> Callable[[], None]:
    """As `after_import`; `before` is called as the import begins.

    When one of torchsan's own modules is what imports torch, the callback waits until that is whole too.
    """
    return _Finder("torch", callback, before, also=("torchsan.",)).install()


def after_import(name: str, callback: Callback) -> Callable[[], None]:
    """Call back once, as soon as the module has been imported: now, if it has been. Its exception ends that import.

    Gives a function that cancels the wait.
    """
    return _Finder(name, callback).install()


class _Finder:
    """An import hook that wraps the loader of the awaited module, and of those whose names start with one of `also`."""

    def __init__(self, name: str, callback: Callback, before: Callback = bool, also: tuple[str, ...] = ()) -> None:
        self._name, self._callback, self._before, self._also = name, callback, before, also
        self._thread = _thread._local()
        self._is_loaded = False

    def install(self) -> Callable[[], None]:
        if self._name in sys.modules:
            self._callback()
        else:
            sys.meta_path.insert(0, self)
        return self.withdraw

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name and not name.startswith(self._also):
            return None
        if getattr(self._thread, "searching", False):  # another hook of this sort is asking the others in turn
            return None
        self._thread.searching = True
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._thread.searching = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def load(self, loader: Any, module: ModuleType) -> None:
        is_awaited = module.__name__ == self._name
        if is_awaited and self in sys.meta_path:
            self._before()
        outermost = not getattr(self._thread, "loading", False)
        self._thread.loading = True
        try:
            loader.exec_module(module)
        finally:
            self._thread.loading = not outermost
        self._is_loaded |= is_awaited
        if outermost and self._is_loaded and self in sys.meta_path:
            self.withdraw()
            self._callback()

    def withdraw(self) -> None:
        if self in sys.meta_path:
            # A new list, since another thread may be walking the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


class _Loader:
    """Stands in for the real loader until the module runs."""

    def __init__(self, loader: Any, finder: _Finder) -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__loader__ = module.__spec__.loader = self._loader
        self._finder.load(self._loader, module)
