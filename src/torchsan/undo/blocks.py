"""The state of an open `protect()` block."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from typing import Protocol

from torchsan.trace import faults
from torchsan.trace.locking import lock
from torchsan.trace.sites import CallSite, Instruction

open_blocks: list[ProtectedBlock] = []
"""Those that are open in any thread, oldest first."""


class BlockMember(Protocol):
    """A journal with saves that were made in a block, as that block sees it."""

    def give_up(self, block: ProtectedBlock, reason: str) -> None: ...
    def block_ended(self, block: ProtectedBlock) -> None: ...


class ProtectedBlock:
    """One `with protect()`, together with those that nest in it or overlap it. It is open until the last has ended."""

    def __init__(self) -> None:
        self.is_open = True
        self.has_given_up = False
        """Whether writes may go untraced. Then each new save is copied at once."""
        self._first_thread = threading.get_ident()
        self._depths: Counter[int] = Counter()
        self.journals: set[weakref.ref[BlockMember]] = set()
        self.costs: dict[Instruction, tuple[int, int]] = {}
        """For each line that would have overwritten a save: how often, and how many bytes were kept."""

    def charge(self, site: CallSite, nbytes: int) -> None:
        """Add one write, for which this many bytes were kept, to `costs`."""
        writes, total = self.costs.get(site.instruction, (0, 0))
        self.costs[site.instruction] = writes + 1, total + nbytes

    def enter(self) -> None:
        with lock:
            if self not in open_blocks:
                open_blocks.append(self)
                faults.missed_write_handlers.append(self.give_up)
            self._depths[threading.get_ident()] += 1
            self.is_open = True  # another thread may have closed it since this one chose it

    def give_up(self, reason: str = "a fault in torchsan may have hidden a write to it") -> None:
        """A write may have gone untraced, so refuse the live saves that have no copy yet."""
        self.has_given_up = True
        for journal in filter(None, [reference() for reference in list(self.journals)]):
            journal.give_up(self, reason)

    def leave(self) -> None:
        """A thread's writes are not traced after its last block, so move the live saves out of their reach.

        That holds only for the first thread. The others have inherited its hooks, and stay traced.
        """
        with lock:
            own = threading.get_ident()
            ident = own if own in self._depths else self._first_thread  # a session may be stopped from elsewhere
            self._depths -= Counter([ident])
            if not self._depths:
                self.is_open = False
                open_blocks.remove(self)
                faults.missed_write_handlers.remove(self.give_up)
            elif ident != self._first_thread or ident in self._depths:
                return
            journals = [reference() for reference in list(self.journals)]
            self.journals.clear()
            for journal in filter(None, journals):
                journal.block_ended(self)
