"""Replaces attributes of PyTorch while anything is being watched or protected, and puts them back afterwards.

`patch_table.py` says which.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from torchsan.trace.private import uncompiled_wrapper
from torchsan.trace.support import UnsupportedTorch

_INHERITED = object()


class Change(Protocol):
    """What a `Patch` does to PyTorch, and how that is undone."""

    def apply(self) -> None: ...
    def revert(self) -> None: ...


class IfMissing(NamedTuple):
    """What follows where a PyTorch lacks a patch's target."""

    consequence: str
    is_required: bool = False
    """Then torchsan refuses to start."""
    is_gap: bool = False
    """Then something goes unseen, and each report says so."""
    weakens_protect: bool = False
    """Then `protect` warns too."""


@dataclass(frozen=True)
class Patch:
    """One attribute that torchsan replaces."""

    target: str
    """Such as `torch:Tensor.numpy`: a module, and the path to the attribute in it."""
    wrap: Callable[[Any], Any]
    """Takes the original attribute, and returns its replacement. With `changes_owner`, takes its owner instead."""
    reason: str
    if_missing: IfMissing
    when: Callable[[], bool] | None = None
    """For a patch that only some runs need."""
    is_lasting: bool = False
    """It is never put back."""
    stays_between_windows: bool = False
    """A sampled run keeps it on, for the threads and the references that a window leaves behind. It must be cheap."""
    changes_owner: bool = False
    """It is more than one replaced attribute, and `wrap` returns a `Change`."""

    @property
    def name(self) -> str:
        return self.target.replace(":", ".")

    def for_each(self, *names: str) -> list[Patch]:
        """This patch once for each name, which takes the place of `{}` in the target."""
        return [replace(self, target=self.target.format(name)) for name in names]

    def change(self) -> Change:
        """Raises if the target is missing."""
        module, _, path = self.target.partition(":")
        holder, _, name = path.rpartition(".")
        owner = pkgutil.resolve_name(f"{module}:{holder}")
        inspect.getattr_static(owner, name)
        return self.wrap(owner) if self.changes_owner else _Replacement(owner, name, self)


class _Replacement:
    """The usual `Change`: one attribute is replaced by its wrapper."""

    def __init__(self, owner: Any, name: str, patch: Patch) -> None:
        self.owner, self.name, self.patch = owner, name, patch
        self.own: Any = None
        self.replacement: Any = None

    def apply(self) -> None:
        own = vars(self.owner).get(self.name, _INHERITED)
        if own is self.replacement is not None:
            return
        if own is not self.own:  # else keep the same wrapper, on which compiled code may have a guard
            self.own, self.replacement = own, self._wrap(inspect.getattr_static(self.owner, self.name))
        setattr(self.owner, self.name, self.replacement)

    def _wrap(self, original: Any) -> Any:
        wrapper = self.patch.wrap(original)
        if inspect.isfunction(wrapper):
            uncompiled_wrapper(functools.update_wrapper(wrapper, original))
            if isinstance(self.owner, type):  # these are the names by which pickle looks for it
                wrapper.__module__, wrapper.__qualname__ = self.owner.__module__, f"{self.owner.__name__}.{self.name}"
            else:
                wrapper.__module__, wrapper.__qualname__ = self.owner.__name__, self.name
        return wrapper

    def revert(self) -> None:
        if self.patch.is_lasting or vars(self.owner).get(self.name) is not self.replacement:
            return  # ours is harmless when idle, and someone may have wrapped it
        if self.own is _INHERITED:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self.own)


class Patches:
    """A table of patches, applied from the first `acquire` to the last `release`, in whichever threads."""

    def __init__(self, table: Iterable[Patch]) -> None:
        self.table = tuple(table)
        self.users = 0
        self.missing: list[Patch] = []
        """Those that could not be applied, the last time."""
        self.applied: list[Change] = []
        self._changes: dict[str, Change] = {}
        self._staying: set[str] = set()
        self._lock = threading.RLock()

    def acquire(self) -> None:
        with self._lock:
            self.users += 1
            if self.users == 1:
                try:
                    self._apply_all()
                except BaseException:  # such as the error of a signal handler, in a sampled run that goes on
                    self.release()
                    raise

    def _apply_all(self) -> None:
        self.missing = [each for each in self.table if (not each.when or each.when()) and not self._apply(each)]
        if required := [each.name for each in self.missing if each.if_missing.is_required]:
            raise UnsupportedTorch(f"{', '.join(required)} cannot be patched")

    def release(self) -> None:
        with self._lock:
            self.users -= 1
            if not self.users:
                staying = [self._changes.get(target) for target in self._staying]
                for change in reversed(self.applied[:]):
                    if change not in staying:
                        self.applied.remove(change)
                        change.revert()

    @contextmanager
    def keeping_some_between_windows(self) -> Iterator[None]:
        """Inside, the last `release` leaves on those that are to stay between the windows of a sampled run."""
        self._staying = {each.target for each in self.table if each.stays_between_windows}
        try:
            yield
        finally:
            with self._lock:
                self._staying = set()
                self.users += 1
                self.release()

    def gaps(self, *, of_protect: bool = False) -> list[str]:
        """One sentence for each missing patch that leaves something unseen."""
        return [
            f"{each.if_missing.consequence}, since this PyTorch has no {each.name} to patch"
            for each in self.missing
            if (each.if_missing.weakens_protect if of_protect else each.if_missing.is_gap)
        ]

    def _apply(self, patch: Patch) -> bool:
        try:
            change = self._changes.get(patch.target) or self._changes.setdefault(patch.target, patch.change())
            if self._staying and change in self.applied:
                return True
            change.apply()
        except (ImportError, AttributeError, TypeError):  # it is gone, or has become something else
            return False
        self.applied.append(change)
        return True
