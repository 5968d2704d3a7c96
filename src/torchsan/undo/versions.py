"""Tells a version that moved through writes we saw from one that moved behind our back."""

from __future__ import annotations

import weakref

from torch import Tensor

from torchsan.trace.private import sequence_number, version_of
from torchsan.trace.version_counters import share_version
from torchsan.undo.save import Cause, Save


class Counter:
    """One of PyTorch's version counters. A storage can have several, since `.data` starts a new one."""

    def __init__(self, witness: Tensor) -> None:
        self.witness = witness
        self.moves_seen = 0
        self.last_cause: Cause | None = None
        self._written_at = self._dirty_at = -1

    def moved(self, moves: int) -> None:
        self.moves_seen += moves
        self._written_at = sequence_number()
        self._settle()

    def marked_dirty(self) -> None:
        self._dirty_at = sequence_number()
        self._settle()

    def _settle(self) -> None:
        # No node is made during a custom Function's forward, so equal numbers mean that the write was its own.
        if self._written_at == self._dirty_at:
            self.moves_seen += 1
            self._dirty_at = -1


class Counters:
    """The counters of one storage's live saves."""

    def __init__(self) -> None:
        self._counters: weakref.WeakSet[Counter] = weakref.WeakSet()

    def of(self, tensor: Tensor) -> Counter | None:
        return next((each for each in self._counters if share_version(each.witness, tensor)), None)

    def enrol(self, save: Save) -> None:
        if save.tensor is not None and save.counter is None:
            save.counter = self.of(save.tensor) or Counter(save.tensor)
            save.moves_seen = save.counter.moves_seen
            self._counters.add(save.counter)


def missed_a_write(save: Save) -> bool:
    if save.tensor is None:
        return False
    seen = save.counter.moves_seen - save.moves_seen if save.counter else 0
    return version_of(save.tensor) - save.version > seen
