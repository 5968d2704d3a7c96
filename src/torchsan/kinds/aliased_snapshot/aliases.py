"""Keeps track of the aliases that a program holds on to, and of how far their memory has moved on since."""

from __future__ import annotations

import sys
import weakref
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from torchsan.regions.region import Region
from torchsan.trace.private import holders_of, root_of
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import StorageRecord
from torchsan.trace.writes import Write

DETACHING = frozenset({"detach", "data", "numpy", "state_dict"})
"""People take what these return for a copy."""
_MOST_REGIONS = 16


@dataclass(slots=True)
class Taking:
    """One execution of a line that takes aliases. A state_dict's entries are used alike, so they share this."""

    site: CallSite
    name: str
    stack: list[Instruction]
    steps: int
    """How many optimizer steps had been taken."""
    is_written_through: bool = False
    has_outlived_backward: bool = False
    is_read_stale: bool = False
    """Whether the program has read it since its memory changed."""
    is_live_handle: bool = False
    """Whether it is read or saved while training goes on, as something that is meant to follow the weights."""


@dataclass(slots=True)
class Alias:
    """One tensor or array that a line took of a storage."""

    holder: weakref.ref[Any]
    taking: Taking
    region: Region
    moment: int
    """The memory's clock when the alias, or the one it was derived from, was taken."""
    is_of_weights: bool
    earlier: list[tuple[weakref.ref[Any], int]] = field(default_factory=list)
    """What the same line took of the same elements, at earlier moments."""


class Aliases:
    """The aliases of one storage, and what is known of the writes to it."""

    def __init__(self) -> None:
        self._by_identity: dict[int, Alias] = {}
        self._swept_at = 8
        self.latest: dict[Instruction, Alias] = {}
        self.writes_to_follow = 0
        self.idle_writes = 0
        """Writes that copied the memory onto itself."""
        self.region_writes: dict[Region, int] = {}
        self.last_write: list[Instruction] = []
        self.last_step = 0
        self.is_refilled = False
        """Whether its last write was a `load_state_dict`, as for a model that is itself kept as the copy."""
        self.compared: dict[Instruction, int] = {}
        """The clock when each line first compared the memory with itself."""
        self.growth = 0
        """For how many writes in a row the program has held more references to the tensor than at the one before."""
        self._references: dict[object, tuple[int, int]] = {}

    def clock(self, record: StorageRecord, region: Region) -> int:
        return self.region_writes.get(region, record.writes - self.idle_writes)

    def count_writes_to(self, region: Region) -> None:
        if len(self.region_writes) < _MOST_REGIONS:
            self.region_writes.setdefault(region, 0)

    def before_write(self, write: Write) -> None:
        for region in self.region_writes:
            self.region_writes[region] += write.touches(region)

    def add(self, holder: object, alias: Alias) -> None:
        self._by_identity[id(holder)] = alias
        if len(self._by_identity) > self._swept_at:
            self._by_identity = {key: each for key, each in self._by_identity.items() if each.holder() is not None}
            self._swept_at = 2 * len(self._by_identity) + 8

    def of(self, holder: object) -> Alias | None:
        alias = self._by_identity.get(id(holder))
        return alias if alias is not None and alias.holder() is holder else None

    def live(self) -> list[Alias]:
        return [each for each in self._by_identity.values() if each.holder() is not None]

    def note_step(self, stack: list[Instruction], steps: int) -> None:
        self.last_write, self.last_step, self.is_refilled = stack, steps, False

    def is_any_alive(self) -> bool:
        return any(each.holder() is not None for each in self._by_identity.values())

    def count_references(self, tensor: Tensor, where: object, clock: int) -> bool:
        """Appending a tensor to a list is no event, but shows in its reference count. Says whether that has grown."""
        root = root_of(tensor)
        count = sys.getrefcount(root) + holders_of(root)
        before, then = self._references.get(where, (count, -1))
        if then != clock:
            self._references[where] = count, clock
            if count > before:
                self.growth += 1
            elif count < before:
                self.growth = 0
        return then != clock and count > before
