"""The half of aliased-snapshot that notes where aliases are taken, and what is written behind or through them."""

from __future__ import annotations

import weakref
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import Check, Reporter
from torchsan.checks.calls import only_makes_a_view
from torchsan.kinds.aliased_snapshot import intent
from torchsan.kinds.aliased_snapshot.aliases import DETACHING, Alias, Aliases, Taking
from torchsan.operators.families import CONVERSIONS, RESHAPES
from torchsan.regions.region import Region
from torchsan.syntax.running import node_of
from torchsan.trace import torch_frames
from torchsan.trace.call_plans import GAP_IN_STEPS
from torchsan.trace.events import Backward, Call, Step, tensors_in
from torchsan.trace.listeners import AT_FIRST, EVERY_TIME, FIRST_CALLS, Interest
from torchsan.trace.private import root_of
from torchsan.trace.sites import CallSite, Instruction, user_stack
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of
from torchsan.trace.tensor_refs import TensorRef
from torchsan.trace.writes import Write

VIEWING = CONVERSIONS | RESHAPES | {"__getitem__", "squeeze", "unsqueeze", "view"}
"""The views that people take of a tensor to put it aside. To follow every view would slow each model down."""
_REMEMBERED = 3
_FOLLOWED_WRITES = 64
"""So many of the writes after a taking are all seen, since one of them may go through the alias.

All are seen while an alias lives of which any read is suspect: only such a write shows that it is a handle.
"""
_MOST_YOUNG = 100_000


@lru_cache(maxsize=4096)
def is_taken_at_a_new_best(instruction: Instruction) -> bool:
    return intent.is_kept_at_a_new_best(node_of(instruction))


@lru_cache(maxsize=4096)
def is_kept_under(instruction: Instruction, words: frozenset[str]) -> bool:
    """Whether what keeps this expression's value has one of these words in its name."""
    return intent.is_named(intent.keepers_of(node_of(instruction)), words)


class Known(NamedTuple):
    """What is known of one tensor: its storage, that storage's aliases, and which of them it is, if any."""

    record: StorageRecord
    aliases: Aliases
    alias: Alias | None

    @property
    def is_outdated(self) -> bool:
        """Whether it is an alias whose memory has been written since it was taken."""
        return self.alias is not None and self.alias.moment != self.aliases.clock(self.record, self.alias.region)

    @property
    def stale(self) -> Alias | None:
        """The alias, if it is outdated, of a sort that is taken for a copy, and not used to write."""
        alias = self.alias
        is_suspect = alias is not None and alias.taking.name in DETACHING and not alias.taking.is_written_through
        return alias if is_suspect and self.is_outdated else None


class AliasTracker(Check):
    """Keeps the `Aliases` of each storage up to date. A subclass judges what it finds, in the three empty methods."""

    after_call_names = DETACHING | VIEWING | {"grad"}

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._young: list[tuple[weakref.ref[Any], weakref.ref[StorageRecord], Taking]] = []
        self._taking: Taking | None = None
        self._last_taken: dict[Instruction, weakref.ref[Any]] = {}
        self._steps = 0
        self._stepping: dict[tuple[int, int], tuple[int, list[Instruction]]] = {}
        """For each optimizer at each line: how many more of its steps get a close look, and the stack at the last."""

    def taken_again(self, alias: Alias, taking: Taking, record: StorageRecord) -> None:
        """A line has taken the same elements once more, and what it took earlier is still alive."""

    def held_more(self, target: Tensor, record: StorageRecord) -> None:
        """The program has added a reference to this tensor between each of its last writes."""

    def read_stale(self, call: Call, known: Known, taking: Taking) -> None:
        """The user's own line reads the values of a stale alias."""

    def aliases_of(self, record: StorageRecord) -> Aliases:
        aliases: Aliases = record.listener_state.get(self) or record.listener_state.setdefault(self, Aliases())
        return aliases

    def known(self, tensor: object) -> Known | None:
        record = existing_record(tensor) if isinstance(tensor, Tensor) else None
        aliases: Aliases | None = record.listener_state.get(self) if record else None
        return Known(record, aliases, aliases.of(tensor)) if record and aliases else None

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if torch_frames.is_in_state_dict(site):
            return EVERY_TIME
        return AT_FIRST if site.is_direct else None

    def after_call(self, call: Call) -> None:
        site, source, result, name = call.site, call.receiver, call.result, call.name
        if torch_frames.is_in_state_dict(site):
            name = "state_dict"
        elif result is source or result is None or not isinstance(source, Tensor):
            return
        if name == "grad":
            if (record := record_of(result)) is not None:
                self._count_references(result, site, record)
            return
        record = record_of(source) if name in DETACHING else existing_record(source)
        if record is None or (name in VIEWING and not record.writes and self not in record.listener_state):
            return
        if isinstance(result, Tensor) and existing_record(result) is not record:
            return
        if isinstance(result, Tensor) or (name == "numpy" and record.exported_at is not None):
            self._take(name, site, source, result, record)

    def _take(self, name: str, site: CallSite, source: Tensor, result: Any, record: StorageRecord) -> None:
        aliases = self.aliases_of(record)
        region = Region.of(result if isinstance(result, Tensor) else source)
        previous = aliases.latest.get(site.instruction)
        is_repeat = previous is not None and previous.holder() is not None and previous.region == region
        is_partial = region.numel * region.itemsize < source.untyped_storage().nbytes()
        if is_repeat and is_partial and region not in aliases.region_writes:
            aliases.count_writes_to(region)  # writes to the rest of the storage say nothing
            record.write_listeners[self] = aliases
            is_repeat = False
        now = aliases.clock(record, region)
        taking = self._taking
        is_next_entry = name == "state_dict" and taking is not None and taking.site.instruction == site.instruction
        if taking is None or not is_next_entry or (previous is not None and previous.taking is taking):
            stack = user_stack() if name == "state_dict" else [site.instruction]
            taking = self._taking = Taking(CallSite(site.code, site.lasti), name, stack, self._steps)
        alias = Alias(TensorRef(result), taking, region, now, name == "state_dict" or isinstance(source, Parameter))
        parent = aliases.of(source)
        if parent is not None and parent.taking.name in DETACHING and name != "state_dict":
            alias.taking, alias.is_of_weights = parent.taking, parent.is_of_weights
            alias.moment = parent.moment if parent.region.numel == region.numel else now
        if previous is not None and is_repeat:
            recent = previous.earlier[-_REMEMBERED:]
            alias.earlier = [each for each in recent if each[1] != now and each[0]() is not None]
        alias.earlier.append((alias.holder, now))
        aliases.latest[site.instruction] = alias
        aliases.add(result, alias)
        aliases.writes_to_follow = _FOLLOWED_WRITES
        record.call_listeners |= {self}
        if alias.taking.name in DETACHING and name != "state_dict":
            # A line whose results are kept may be taking a snapshot each time, and only the last one counts.
            if (last := self._last_taken.get(site.instruction)) is not None and last() is not None:
                self.keep_listening()
            self._last_taken[site.instruction] = alias.holder
        if alias.is_of_weights and len(self._young) < _MOST_YOUNG:
            self._young.append((alias.holder, weakref.ref(record), alias.taking))
        if name in DETACHING and _is_any_read_suspect(taking):
            self.subscribe_to_reads(record)
        if len(alias.earlier) > 1:
            self.taken_again(alias, taking, record)

    def note_write(self, call: Call) -> None:
        is_direct = call.site.is_direct
        for target in tensors_in(call.target):
            record = record_of(target) if is_direct else existing_record(target)
            if record is None or (self not in record.listener_state and not is_direct):
                continue
            aliases = self.aliases_of(record)
            for alias in filter(None, (aliases.of(target), aliases.of(root_of(target)))):
                alias.taking.is_written_through = True
            aliases.is_refilled = not is_direct and call.name == "copy_"
            if is_direct:
                aliases.last_write = user_stack()
                self._count_references(target, call.site, record)
                if aliases.growth == _REMEMBERED:
                    self.held_more(target, record)
            aliases.writes_to_follow -= 1
            if not aliases.writes_to_follow and any(_is_any_read_suspect(each.taking) for each in aliases.live()):
                aliases.writes_to_follow = _FOLLOWED_WRITES
            if self in record.call_listeners and (aliases.writes_to_follow <= 0 or not aliases.is_any_alive()):
                record.call_listeners -= {self}

    def _count_references(self, tensor: Tensor, site: CallSite, record: StorageRecord) -> None:
        if self.aliases_of(record).count_references(tensor, site.instruction, record.writes):
            self.keep_listening()

    def before_write(self, write: Write) -> None:
        write.record.write_listeners[self].before_write(write)

    def before_backward(self, backward: Backward) -> None:
        """Aliases of weights that outlive a step may be live handles, which their reads will show."""
        young, self._young, self._taking = self._young, [], None
        for holder, reference, taking in young:
            if holder() is not None and (record := reference()) is not None:
                taking.has_outlived_backward = True
                self.subscribe_to_reads(record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        known = self.known(tensor)
        is_read = call.site.is_direct and call.name != "untyped_storage" and tensor is not call.target
        if known and is_read and (alias := known.stale) and not only_makes_a_view(call, record):
            alias.taking.is_read_stale = True
            alias.taking.is_live_handle |= alias.taking.has_outlived_backward
            self.read_stale(call, known, alias.taking)
        if all(map(_is_settled, self.aliases_of(record).live()[:8])):
            self.unsubscribe_from_reads(record)

    def after_step(self, step: Step) -> None:
        """Most steps only move on what is known of the weights. It takes a closer look as it would at a call site."""
        self._steps += 1
        key = id(step.instance), step.site.address
        left, stack = self._stepping.get(key) or (FIRST_CALLS, [])
        if left > 0 or left % GAP_IN_STEPS < _REMEMBERED:
            stack = user_stack()
            for weight in step.updated:
                if (record := record_of(weight)) is not None:
                    self.aliases_of(record).note_step(stack, self._steps)
                    if self.aliases_of(record).count_references(weight, None, record.writes):
                        left = FIRST_CALLS
        else:
            for record in step.records:
                if (aliases := record.listener_state.get(self)) is not None:
                    aliases.note_step(stack, self._steps)
        if len(self._stepping) > _MOST_YOUNG:
            self._stepping.clear()
        self._stepping[key] = left - 1, stack


def _is_settled(alias: Alias) -> bool:
    """Whether its reads have nothing more to show."""
    if alias.is_of_weights:
        return alias.taking.is_live_handle
    return alias.taking.is_read_stale or not _is_any_read_suspect(alias.taking)


def _is_any_read_suspect(taking: Taking) -> bool:
    return any(map(is_taken_at_a_new_best, taking.stack)) or is_kept_under(taking.site.instruction, intent.BEST)
