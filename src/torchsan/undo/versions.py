"""Counts the moves of a version that traced writes explain. A version that has moved further shows a missed write."""

from __future__ import annotations

import weakref

from torch import Tensor

from torchsan.trace.private import sequence_number
from torchsan.trace.version_counters import share_version
from torchsan.undo.log import Cause


class VersionCounter:
    """Our account of one of PyTorch's version counters, which `tensor` uses. `.data` gives a storage another."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.traced_moves = tensor, 0
        self.last_cause: Cause | None = None
        """The last traced write that moved it."""
        self._written_at = self._dirty_at = -1

    def moved(self, moves: int) -> None:
        self.traced_moves += moves
        self._written_at = sequence_number()
        self._settle()

    def marked_dirty(self) -> None:
        self._dirty_at = sequence_number()
        self._settle()

    def _settle(self) -> None:
        # No node is made during a custom Function's forward, so equal numbers mean that the write was its own.
        if self._written_at == self._dirty_at:
            self.traced_moves += 1
            self._dirty_at = -1


class VersionCounters:
    """The version counters of one storage's live saves. A `WeakSet` would be several times slower."""

    def __init__(self) -> None:
        self._references: dict[weakref.ref[VersionCounter], None] = {}

    def add(self, counter: VersionCounter) -> None:
        self._references[weakref.ref(counter, self._references.pop)] = None

    def of(self, tensor: Tensor) -> VersionCounter | None:
        for reference in list(self._references):
            if (counter := reference()) is not None and share_version(counter.tensor, tensor):
                return counter
        return None
