"""What a `protect()` block, and those that overlap it, have in their care."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from typing import TYPE_CHECKING

from torchsan.trace import faults
from torchsan.trace.locking import lock
from torchsan.trace.sites import CallSite, Instruction

if TYPE_CHECKING:
    from torchsan.undo.listening_journal import ListeningJournal


open_blocks: list[ProtectedBlock] = []
"""Those that a block is open for, in any thread, oldest first."""


class ProtectedBlock:
    def __init__(self) -> None:
        self.is_open = True
        self.has_given_up = False
        """Then each new save is copied at once."""
        self._first_thread = threading.get_ident()
        self._depths: Counter[int] = Counter()
        self.guards: set[weakref.ref[ListeningJournal]] = set()
        self.costs: dict[Instruction, tuple[int, int]] = {}
        """For each line that would have spoilt a save: how often, and how many bytes were kept."""

    def charge(self, site: CallSite, nbytes: int) -> None:
        writes, total = self.costs.get(site.instruction, (0, 0))
        self.costs[site.instruction] = writes + 1, total + nbytes

    def enter(self) -> None:
        with lock:
            if self not in open_blocks:
                open_blocks.append(self)
                faults.precautions.append(self.give_up)
            self._depths[threading.get_ident()] += 1
            self.is_open = True  # another thread may have closed it since this one chose it

    def give_up(self, reason: str = "a fault in torchsan may have hidden a write to it") -> None:
        """A write may have gone untraced, so refuse the live saves that have no copy yet."""
        self.has_given_up = True
        for guard in filter(None, [reference() for reference in list(self.guards)]):
            guard.give_up(self, reason)

    def leave(self) -> None:
        """A thread's writes are not traced after its last block, so move the live saves out of their reach.

        Other threads than the first have come here with its hooks, and stay traced.
        """
        with lock:
            own = threading.get_ident()
            ident = own if own in self._depths else self._first_thread  # a session may be stopped from elsewhere
            self._depths -= Counter([ident])
            if not self._depths:
                self.is_open = False
                open_blocks.remove(self)
                faults.precautions.remove(self.give_up)
            elif ident != self._first_thread or ident in self._depths:
                return
            guards = [reference() for reference in list(self.guards)]
            self.guards.clear()
            for guard in filter(None, guards):
                guard.end_of(self)
