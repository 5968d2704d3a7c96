"""What was kept as a record of a tensor is the tensor itself, and has changed with it.

An alias that has gone stale may be meant as a live handle. It is a finding only once it meets a use that is pointless
for a handle.
"""

from __future__ import annotations

import ast
import gc
import weakref
from collections import Counter, deque

from torch import Tensor

from torchsan.checks.base import Locatable, Reporter, location_of, related
from torchsan.findings.finding import Related
from torchsan.kinds.aliased_snapshot import KIND, intent, keeping
from torchsan.kinds.aliased_snapshot.alias_tracker import AliasTracker, Known
from torchsan.kinds.aliased_snapshot.aliases import DETACHING, Alias, Taking
from torchsan.kinds.aliased_snapshot.untraced_writes import CHANGED, MESSAGE, KeptOptimizerState, RefilledArray
from torchsan.regions.region import Region
from torchsan.source.location import Location
from torchsan.syntax.code import code_of
from torchsan.syntax.help import as_receiver, followed_by, offer, quote
from torchsan.syntax.running import node_of
from torchsan.trace import torch_frames
from torchsan.trace.events import ANY_WRITING_CALL, Call
from torchsan.trace.private import holders_of
from torchsan.trace.sites import Instruction, user_stack
from torchsan.trace.storage_records import StorageRecord, existing_record

_JOINING = frozenset({"cat", "concat", "stack", "vstack", "hstack"})
_SUBTRACTING = frozenset({"sub", "__sub__", "subtract", "dist", "mse_loss", "l1_loss", "cosine_similarity"})
_EQUATING = frozenset({"equal", "allclose", "isclose", "eq", "__eq__", "ne", "__ne__"})
_COMPARING = _SUBTRACTING | _EQUATING
_BLENDING = frozenset({"add_", "lerp_"})
_LOADING = frozenset({"copy_", "data=", "__setitem__"})


class AliasedSnapshot(AliasTracker):
    kind = KIND
    before_call_names = _JOINING | _COMPARING | {ANY_WRITING_CALL, "data=", "untyped_storage"}

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._cleared: set[Instruction] = set()
        self._counted_by: dict[Location, weakref.ref[StorageRecord]] = {}

    def before_call(self, call: Call) -> None:
        name = call.name
        if name == "untyped_storage":
            self._check_save(call)
        elif call.target is None and name in _JOINING:
            self._check_join(call)
        elif call.target is None and name in _COMPARING:
            self._check_comparison(call)
        elif name not in _LOADING or not self._check_load(call):
            if name in _BLENDING:
                self._check_blend(call)
            self.note_write(call)

    # Piles

    def taken_again(self, alias: Alias, taking: Taking, record: StorageRecord) -> None:
        instruction = taking.site.instruction
        if instruction in self._cleared or len(alias.earlier) < (keeping.pile_size(instruction) or 0):
            return
        self._cleared.add(instruction)
        if keeping.pile_size(instruction) is None or record.guard() is not None or alias.taking.is_written_through:
            return
        gc.collect()  # garbage is not kept on purpose
        held = [holder() for holder, _ in alias.earlier]
        if all(each is not None and (not isinstance(each, Tensor) or holders_of(each) == 1) for each in held):
            self._report(taking, record, [], f"each of the {len(held)} taken here so far shows the latest values")

    def held_more(self, target: Tensor, record: StorageRecord) -> None:
        write = tuple(self.aliases_of(record).last_write[:4])
        if not write or write[0] in self._cleared or target.nbytes != target.untyped_storage().nbytes():
            return
        self._cleared.add(write[0])
        stored = keeping.where_stored(write)
        if stored is not None and record.guard() is None and _times_listed(target) >= 3:
            self._report_store(stored, record, [])

    def _check_join(self, call: Call) -> None:
        items = call.receiver
        if not call.site.is_direct or not isinstance(items, list | tuple):
            return
        found = [(known, item) for item in items if (known := self.known(item))]
        if len(found) < 2:
            return
        (record, region), count = Counter((known.record, Region.of(item)) for known, item in found).most_common(1)[0]
        if count < 2:
            return
        same = [known for known, item in found if known.record is record and Region.of(item) == region]
        joined = related("read", f"so this joins the latest values {count} times", call.site)
        moments = {each.alias.moment for each in same if each.alias and each.alias.taking.name in DETACHING}
        aliases = self.aliases_of(record)
        if len(moments) > 1 and (oldest := same[0].stale):
            self._report(oldest.taking, record, joined)
        elif keeping.is_spelt_out(call.site.instruction):
            return
        elif aliases.last_write and (product := keeping.where_multiplied(aliases.last_write[0])):
            place, label = code_of(product).location(product), "every item of this list is the same tensor"
            self._file(place, record, joined, label, "make a tensor for each item, with a list comprehension")
        elif count >= 3 and aliases.growth >= count - 2:
            stored = keeping.where_stored(tuple(aliases.last_write[:4]))
            if stored is None and aliases.growth >= 2:
                stored = keeping.where_collected(call.site.instruction, aliases.last_write)
            if stored is not None:
                self._report_store(stored, record, joined)

    # Other uses that are pointless for a live alias

    def read_stale(self, call: Call, known: Known, taking: Taking) -> None:
        is_best = intent.is_named(taking.site.instruction, intent.BEST) and not _is_the_copy(known)
        if is_best and location_of(taking.site) not in self._counted_by:
            read = related("read", "so this reads the latest values, not those of that time", call.site)
            self._report(taking, known.record, read)

    def after_export(self, call: Call) -> None:
        """What NumPy does with two arrays is not heard, so go by the name of the older one."""
        known = self.known(call.receiver)
        for alias in list(known.aliases.latest.values()) if known else ():
            assert known is not None
            older, instruction = known._replace(alias=alias), alias.taking.site.instruction
            is_kept = alias.holder() is not None and not isinstance(alias.holder(), Tensor) and older.stale
            if (
                is_kept
                and intent.is_named(instruction, intent.PAST)
                and intent.is_used_beyond(instruction, call.site.instruction)
            ):
                again = related("read", "this array is the same memory", call.site)
                self._report(alias.taking, known.record, again)

    def _check_load(self, call: Call) -> bool:
        """Says whether the call loads a tensor onto itself."""
        source = call.argument(2 if call.name == "__setitem__" else 1, "src", call.kwargs.get("other"))
        known = self.known(source)
        if known is None:
            return False
        alias = known.stale
        if not _are_same(call.receiver, source) or (call.name == "__setitem__" and not _is_everything(call.args[1])):
            is_copy = call.name != "data=" and _was_trained(known)
            if alias and is_copy and intent.is_named(alias.taking.site.instruction, intent.RECORD):
                loaded = related("read", "so this loads the latest values, not those of that time", call.site)
                self._report(alias.taking, known.record, loaded)
            return False
        if alias and (_was_trained(known) or not intent.is_edited(alias.taking.site.instruction)):
            loaded = related("read", "so this loads the tensor onto itself, and restores nothing", call.site)
            self._report(alias.taking, known.record, loaded)
        elif call.name == "copy_" and known.aliases.last_write and call.site.is_direct:
            assignment, is_past = keeping.where_renamed(call.site.instruction) or (None, False)
            if assignment is not None and is_past and known.alias is None:
                loaded = related("read", "so this loads the tensor onto itself, and restores nothing", call.site)
                self._report_renaming(call, assignment, known.record, loaded)
        known.aliases.idle_writes += call.name != "data="
        return True

    def _check_save(self, call: Call) -> None:
        known = self.known(call.receiver)
        alias = known.stale if known else None
        if known is None or alias is None or call.receiver.requires_grad or _is_the_copy(known):
            return
        taking = alias.taking
        is_record = intent.is_named(taking.site.instruction, intent.RECORD)
        if not is_record and (taking.is_read_as_live or not alias.is_of_weights):
            return
        if not torch_frames.is_serializing():
            return
        if not is_record and keeping.is_repeated_without(user_stack(), taking.stack):
            taking.is_read_as_live = True  # saved again and again, so it is meant to follow
        elif is_record or _was_trained(known) or not intent.is_edited(taking.site.instruction):
            saved = related("read", "so this saves the latest values, not those of that time", call.site)
            self._report(taking, known.record, saved)

    def _check_comparison(self, call: Call) -> None:
        first = self.known(call.args[0]) if len(call.args) >= 2 else None
        second = self.known(call.args[1]) if first and _are_same(*call.args[:2]) else None
        if first is None or second is None:
            return
        instruction, record = call.site.instruction, first.record
        compared = related("read", "so this compares the tensor with itself", call.site)
        # A test may well assert that a handle follows its tensor.
        needs_a_name = call.name in _EQUATING or intent.is_asserted(instruction)
        if alias := _older(first, second):
            taken_at = alias.taking.site.instruction
            if intent.is_named(taken_at, intent.PAST) or not (needs_a_name or intent.is_named(taken_at, intent.HANDLE)):
                self._report(alias.taking, record, compared)
        elif call.site.is_direct and (renaming := keeping.where_renamed(instruction)):
            assignment, is_past = renaming
            clock = first.aliases.clock(record, Region.of(call.args[0]))
            has_moved = first.aliases.compared.setdefault(instruction, clock) != clock
            is_between = keeping.is_between(assignment, first.aliases.last_write, instruction)
            if (is_past and has_moved) or (is_between and (is_past or not needs_a_name)):
                self._report_renaming(call, assignment, record, compared)

    def _check_blend(self, call: Call) -> None:
        """A running average that is the very weights that it averages."""
        known = self.known(call.receiver)
        if known is None or known.alias is None or len(call.args) < 2 or not _was_trained(known):
            return
        if _are_same(*call.args[:2]) and intent.is_named(known.alias.taking.site.instruction, intent.AVERAGE):
            blended = related("read", "so this mixes the weights with themselves", call.site)
            self._report(known.alias.taking, known.record, blended)

    # Reports

    def _report(self, taking: Taking, record: StorageRecord, also: list[Related], label: str = CHANGED) -> None:
        node = node_of(taking.site)
        source = None
        if isinstance(node, ast.expr):
            copied = f"{as_receiver(node)}.{'copy' if taking.name == 'numpy' else 'clone'}()"
            source = f"copy.deepcopy({quote(node)})" if taking.name == "state_dict" else copied
        self._file(taking.site, record, also, label, offer("keep a real copy", source), taking.name)

    def _report_store(self, store: keeping.Store, record: StorageRecord, also: list[Related]) -> None:
        place = code_of(store.node).location(store.node)
        if place in self._counted_by:
            return
        source = followed_by(store.item)
        advice = offer("keep a real copy", source) if source else "keep a `.clone()` of the tensor each time"
        if any(each.location == place for each in also):
            self._file(place, record, [], "several of these items are one tensor, which is written in place", advice)
        else:
            self._file(place, record, also, "each time, this keeps the one tensor that is written in place", advice)

    def _report_renaming(self, use: Call, assignment: ast.Assign, record: StorageRecord, also: list[Related]) -> None:
        advice = "keep a `.detach().clone()` of each"
        if isinstance(assignment.value, ast.Name | ast.Attribute | ast.Subscript):
            copying = ".detach().clone()" if use.receiver.requires_grad else ".clone()"
            advice = offer("keep a real copy", followed_by(assignment.value, copying))
        label = "this makes no copy, only another name for the same memory"
        self._file(code_of(assignment).location(assignment), record, also, label, advice)

    def _file(
        self, place: Locatable, record: StorageRecord, also: list[Related], label: str, advice: str, name: str = ""
    ) -> None:
        # One use of a state_dict shows in each of its entries, so only one of them counts the repeats.
        counter = self._counted_by.get(location := location_of(place))
        if counter is not None and counter() not in (None, record):
            return
        self._counted_by[location] = weakref.ref(record)
        if not self.counts_repeat(place):
            write = next(iter(self.aliases_of(record).last_write), None)
            also = related("written", "the original is written in place here", write) + also
            self.found(place, label, message=MESSAGE, also=also, help=[advice], facts={"operation": name})


def _are_same(a: object, b: object) -> bool:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return False
    return existing_record(a) is existing_record(b) and Region.of(a) == Region.of(b)


def _times_listed(tensor: Tensor) -> int:
    """How often lists hold this very object, directly or in a tuple or dictionary. Slow."""
    records = [each for each in gc.get_referrers(tensor) if isinstance(each, tuple | dict)]
    wanted = {id(each) for each in (tensor, *records)}
    lists = (each for each in gc.get_referrers(tensor, *records) if isinstance(each, list | deque))
    return sum(id(item) in wanted for each in lists if each is not records for item in each)


def _is_everything(index: object) -> bool:
    return index is ... or (isinstance(index, slice) and index == slice(None))


def _was_trained(known: Known) -> bool:
    return known.alias is not None and known.aliases.last_step > known.alias.taking.steps


def _is_the_copy(known: Known) -> bool:
    return known.aliases.is_refilled and not _was_trained(known)


def _older(first: Known, second: Known) -> Alias | None:
    """Of two names for the same elements, the one that was taken as a record of an earlier moment."""
    if first.alias and second.alias:
        if first.alias.moment == second.alias.moment:
            return None
        older = min(first.alias, second.alias, key=lambda each: each.moment)
        if first.alias.taking.site == second.alias.taking.site and not older.taking.is_written_through:
            return older
    return first.stale or second.stale


CHECKS = [AliasedSnapshot, RefilledArray, KeptOptimizerState]
