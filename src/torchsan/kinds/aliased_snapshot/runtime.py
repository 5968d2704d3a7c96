"""What was kept as a record of a tensor is the tensor itself, and has changed with it.

An alias that has gone stale may be meant as a live handle. It is a finding only once it meets a use that is pointless
for a handle, or if it was taken at a new best score. Where only its name speaks of the past, it is a hint.
"""

from __future__ import annotations

import ast
import gc
import weakref
from collections import Counter
from functools import lru_cache
from typing import Any

from torch import Tensor

from torchsan.checks.base import Reporter, location_of, related
from torchsan.findings.finding import Related
from torchsan.kinds.aliased_snapshot import KIND, Facts, collecting, intent, messages
from torchsan.kinds.aliased_snapshot.alias_tracker import AliasTracker, Known, is_kept_under, is_taken_at_a_new_best
from torchsan.kinds.aliased_snapshot.aliases import DETACHING, Alias, Taking
from torchsan.kinds.aliased_snapshot.hooks import KeptByHook
from torchsan.kinds.aliased_snapshot.objects import KeptByObject
from torchsan.kinds.aliased_snapshot.second_names import CALLERS, SecondName, kept_in_slots, second_name_in
from torchsan.kinds.aliased_snapshot.untraced_writes import KeptOptimizerState, RefilledArray
from torchsan.operators.spellings import FOREACH
from torchsan.regions.region import Region
from torchsan.source.location import Location
from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import is_within, statement_of
from torchsan.syntax.running import node_of
from torchsan.trace import situations, torch_frames
from torchsan.trace.events import ANY_WRITING_CALL, Call
from torchsan.trace.listeners import EVERY_TIME, FIRST_CALLS, Interest
from torchsan.trace.private import holders_of
from torchsan.trace.sites import CallSite, Instruction, user_stack
from torchsan.trace.storage_records import StorageRecord, existing_record, is_weight

# The calls that are pointless when all their operands are one memory.
JOINING = frozenset({"cat", "concat", "concatenate", "stack", "vstack", "hstack"})
SUBTRACTING = frozenset({"sub", "__sub__", "subtract", "dist", "mse_loss", "l1_loss", "cosine_similarity"})
EQUATING = frozenset({"equal", "allclose", "isclose", "eq", "__eq__", "ne", "__ne__"})
INTERPOLATING = frozenset({"lerp", "lerp_"})
BLENDING = INTERPOLATING | {"add_"}
_COMPARING = SUBTRACTING | EQUATING
_LOADING = frozenset({"copy_", "data=", "__setitem__"})
_FOREACH = frozenset(FOREACH + name for name in ("copy_", "sub", *BLENDING))

_is_edited = lru_cache(maxsize=1024)(intent.is_edited)
_reads_from = lru_cache(maxsize=1024)(intent.reads_from)
_may_check_sharing = lru_cache(maxsize=1024)(intent.may_check_sharing)


class AliasedSnapshot(AliasTracker):
    """Judges each use of an alias whose memory has changed since it was taken."""

    kind = KIND
    before_call_names = JOINING | _COMPARING | {ANY_WRITING_CALL, "data=", "untyped_storage", "lerp"}
    before_call_names |= {name for name in _FOREACH if not name.endswith("_")}

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._judged: set[Instruction] = set()
        self._counted_by: dict[tuple[Location, bool], weakref.ref[StorageRecord]] = {}

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if name in self.after_call_names:
            return super().interest_in(name, site)
        if name in ("untyped_storage", "data="):
            return EVERY_TIME
        # `x[i] += v` ends with an assignment of a view of its target, and loads nothing.
        may_be_pointless = name in _FOREACH or name in _COMPARING | JOINING | BLENDING | {"copy_"}
        return Interest(FIRST_CALLS, situations.ALIASED if may_be_pointless else 0)

    def before_call(self, call: Call) -> None:
        name = call.name
        if name == "untyped_storage":
            self._check_save(call)
        elif name in _FOREACH and call.site.is_direct:
            for part in call.per_tensor():
                self.before_call(part)
        elif call.target is None and name in JOINING:
            self._check_join(call)
        elif call.target is None and name in _COMPARING:
            self._check_comparison(call)
        elif name in _LOADING:
            if not self._check_load(call):
                self.note_write(call)
        elif name not in BLENDING or not self._check_blend(call):
            self.note_write(call)

    # Several entries that are one memory

    def taken_again(self, alias: Alias, taking: Taking, record: StorageRecord) -> None:
        instruction = taking.site.instruction
        if instruction in self._judged or len(alias.earlier) < (collecting.copies_needed(instruction) or 0):
            return
        self._judged.add(instruction)
        if not collecting.copies_needed(instruction) or record.guard() is not None or alias.taking.is_written_through:
            return
        gc.collect()  # garbage is not kept on purpose
        held = [holder() for holder, _ in alias.earlier]
        if any(each is None or (isinstance(each, Tensor) and holders_of(each) != 1) for each in held):
            return
        if store := collecting.where_stored_after_a_write(node_of(instruction)):
            self._report_store(store, held, record, [])
        else:
            self._report(taking, record, [], label=messages.SAME_EACH_TIME, kept=held[-1])

    def held_more(self, target: Tensor, record: StorageRecord) -> None:
        write = self.aliases_of(record).last_write[:4]
        if not write or write[0] in self._judged or target.nbytes != target.untyped_storage().nbytes():
            return
        self._judged.add(write[0])
        store = collecting.where_stored(write)
        if store is not None and record.guard() is None and collecting.Listings([target]).count >= 3:
            self._report_store(store, [target], record, [])

    def _check_join(self, call: Call) -> None:
        items = call.receiver
        if not call.site.is_direct or not isinstance(items, list | tuple):
            return
        memories = [(known.record, Region.of(item)) if (known := self.known(item)) else None for item in items]
        counts = Counter(filter(None, memories)).most_common(1) if any(memories) else []
        if not counts or counts[0][1] < 2:
            return
        tensors = [item for item, each in zip(items, memories, strict=True) if each == counts[0][0]]
        same, ((record, _), count) = list(filter(None, map(self.known, tensors))), counts[0]
        joined = related("read", f"so this joins the latest values {count} times", call.site)
        moments = {each.alias.moment for each in same if each.alias and each.alias.taking.name in DETACHING}
        aliases, join = self.aliases_of(record), node_of(call.site)
        if len(moments) > 1 and (oldest := same[0].stale):
            self._report(oldest.taking, record, joined, label=messages.SAME_EACH_TIME)
        elif join is None or collecting.is_spelt_out(join):
            return
        elif count >= 3 and aliases.growth >= count - 2:
            store: ast.AST | None = collecting.where_stored(aliases.last_write[:4])
            if store is None and aliases.growth >= 2:
                store = collecting.where_collected(join, aliases.last_write)
            if store is join:
                label = "several of these items are one tensor, which is written in place"
                self._file(join, record, [], label, messages.facts_for([]))
            elif store is not None:
                self._report_store(store, tensors, record, joined)

    # Other uses that are pointless for a live handle

    def read_stale(self, call: Call, known: Known, taking: Taking) -> None:
        if not _is_the_copy(known) and (location_of(taking.site), False) not in self._counted_by:
            self._report_if_meant_as_record(taking, known.record, call, messages.READ, intent.BEST)

    def after_export(self, call: Call) -> None:
        """What NumPy does with two arrays is not traced, so look in the source for their difference."""
        known = self.known(call.receiver)
        if known is None:
            return
        for alias in list(known.aliases.latest.values()):
            if alias.holder() is None or isinstance(alias.holder(), Tensor) or not known._replace(alias=alias).stale:
                continue
            export, taken = node_of(call.site), alias.taking.site.instruction
            if export and (reads := _reads_from(node_of(taken), export)):
                is_subtracted = any(intent.is_subtracted(each, export) for each in reads)
                if is_subtracted or is_kept_under(taken, intent.PAST):
                    again = related("read", "so this array is the same memory", call.site)
                    self._report(alias.taking, known.record, again, is_hint=not is_subtracted)

    def _check_load(self, call: Call) -> bool:
        """Says whether the call loads a tensor onto itself."""
        source = call.argument(2 if call.name == "__setitem__" else 1, "src", call.kwargs.get("other"))
        known = self.known(source)
        if known is None:
            return False
        alias, write = known.stale, known.aliases.last_write
        if not _are_same(call.receiver, source) or (call.name == "__setitem__" and not _is_everything(call.args[1])):
            if alias and call.name != "data=" and _was_trained(known):
                self._report_if_meant_as_record(alias.taking, known.record, call, messages.LOADED, intent.RECORD)
            return False
        if alias and (_was_trained(known) or not _is_edited(node_of(alias.taking.site))):
            self._report(alias.taking, known.record, related("read", messages.LOADED_ONTO_ITSELF, call.site))
        elif write and call.site.is_direct and known.alias is None and not self._check_slots(call, known):
            second = second_name_in(call.site.instruction) if call.name == "copy_" else None
            if second and not second.is_written_through(write[0]):
                # A buffer that is refilled from its first tensor may be meant, as the input of a CUDA graph is.
                is_proved = second.is_second_operand and second.is_of_other_operand and second.is_permanent
                self._report_second_name(second, known.record, call, messages.LOADED_ONTO_ITSELF, is_proved=is_proved)
        if call.name != "data=":
            known.aliases.idle_writes += 1
        return True

    def _check_save(self, call: Call) -> None:
        known = self.known(call.receiver)
        alias = known.stale if known else None
        if known is None or alias is None or call.receiver.requires_grad or _is_the_copy(known):
            return
        if not torch_frames.is_serializing():
            return
        taking = alias.taking
        if collecting.is_repeated_without(user_stack(), taking.stack):
            taking.is_live_handle = True  # saved again and again, so it is meant to follow
        is_unused = alias.is_of_weights and not taking.is_live_handle
        if is_unused and (_was_trained(known) or not _is_edited(node_of(taking.site))):
            self._report(taking, known.record, related("read", messages.SAVED, call.site))
        else:
            self._report_if_meant_as_record(taking, known.record, call, messages.SAVED, intent.RECORD)

    def _check_comparison(self, call: Call) -> None:
        first = self.known(call.args[0]) if len(call.args) >= 2 else None
        second = self.known(call.args[1]) if first and _are_same(*call.args[:2]) else None
        if first is None or second is None:
            return
        instruction, record = call.site.instruction, first.record
        is_pointless = not _may_check_sharing(node_of(instruction), is_equality=call.name in EQUATING)
        if alias := _older(first, second):
            if is_pointless:
                compared = related("read", messages.COMPARED, call.site)
                self._report(alias.taking, record, compared, kept=alias.holder())
            else:
                self._report_if_meant_as_record(alias.taking, record, call, messages.COMPARED, intent.PAST)
        elif call.site.is_direct and not (is_pointless and self._check_slots(call, first)):
            self._check_second_name(call, first, is_pointless=is_pointless)

    def _check_blend(self, call: Call) -> bool:
        """A running average that is the very tensor that it averages. Says whether the call changes nothing."""
        first = self.known(call.args[0]) if len(call.args) >= 2 else None
        second = self.known(call.args[1]) if first and _are_same(*call.args[:2]) else None
        if first is None or second is None:
            return False
        is_idle = call.name in INTERPOLATING
        # `p.add_(handle, alpha=-decay)` is weight decay, and a state_dict may be the handle on a shared encoder.
        is_second_suspect = is_idle and second.stale is not None and second.stale.taking.name != "state_dict"
        trained = [each.alias for each in (first, second)[: 1 + is_second_suspect] if each.alias and _was_trained(each)]
        if trained and trained[0].taking.name in DETACHING and call.args[0] is not call.args[1]:
            self._report(trained[0].taking, first.record, related("read", messages.BLENDED, call.site))
        elif is_idle and call.site.is_direct and not self._check_slots(call, first):
            self._check_second_name(call, first, is_pointless=True)
        first.aliases.idle_writes += call.name == "lerp_"
        return is_idle

    def _check_second_name(self, call: Call, known: Known, *, is_pointless: bool) -> None:
        if name := second_name_in(call.site.instruction):
            is_between = name.is_written_between(known.aliases.last_write)
            if (_has_moved(call, known) and name.may_outlast_a_write()) or is_between:
                is_proved = is_pointless and name.is_of_other_operand and (is_between or name.is_permanent)
                self._report_second_name(name, known.record, call, _effect_of(call), is_proved=is_proved)

    def _check_slots(self, call: Call, known: Known) -> bool:
        """Both operands are one tensor. Says whether that is reported at a store such as `state["old"] = p`."""
        write, is_load = known.aliases.last_write, call.name in _LOADING
        if call.name == "data=" and call.args[0] is not call.args[1]:
            return False  # an earlier run of this line has made them one memory
        has_moved = _has_moved(call, known)
        for kept in kept_in_slots(tuple(user_stack()[:CALLERS])):
            if is_load and (not kept.is_second_operand or kept.is_written_through(write)):
                continue  # a buffer is refilled, or a result is copied back
            is_of_trained = kept.is_own_entry and is_weight(call.receiver) and bool(write)
            is_outdated = has_moved and (kept.is_own_entry or kept.is_of_other_operand)
            if is_of_trained or is_outdated or kept.is_followed_by(write):
                facts = messages.facts_for([kept.store.value], is_weight=any(map(_is_trainable, call.args[:2])))
                also = related("read", _effect_of(call), call.site)
                self._file(kept.store.place, known.record, also, messages.SECOND_NAME, facts)
                return True
        return False

    # Reports

    def _report_if_meant_as_record(
        self, taking: Taking, record: StorageRecord, use: Call, effect: str, words: frozenset[str]
    ) -> None:
        """For a use that a live handle might have too."""
        is_proved = any(map(is_taken_at_a_new_best, taking.stack))
        if is_proved or is_kept_under(taking.site.instruction, words):
            self._report(taking, record, related("read", effect, use.site), is_hint=not is_proved)

    def _report(
        self,
        taking: Taking,
        record: StorageRecord,
        also: list[Related],
        *,
        label: str = messages.NO_COPY,
        kept: object = None,
        is_hint: bool = False,
    ) -> None:
        facts = messages.facts_for([node_of(taking.site)], taking.name, is_weight=_is_trainable(kept))
        self._file(taking.site, record, also, label, facts, is_hint=is_hint)

    def _report_store(self, store: ast.AST, tensors: list[Any], record: StorageRecord, also: list[Related]) -> None:
        # A view in its argument may have been reported already, as in `seen.append(x.view(-1))`.
        inside = (each for each in ast.walk(store) if isinstance(each, ast.expr))
        if not any((code_of(store).location(each), False) in self._counted_by for each in inside):
            kept = collecting.Listings(tensors).kept_by(store)
            facts = messages.facts_for(kept, is_weight=_is_trainable(tensors[0]))
            write = self.aliases_of(record).last_write
            if write and (returned := collecting.getter_behind(store, write[0])):
                also = related("created", messages.RETURNED, code_of(returned).location(returned)) + also
            self._file(store, record, also, messages.SAME_EACH_TIME, facts)

    def _report_second_name(
        self, name: SecondName, record: StorageRecord, use: Call, effect: str, *, is_proved: bool
    ) -> None:
        if not is_proved and not intent.is_named([name.target], intent.PAST):
            return
        also = related("read", effect, use.site)
        for known in filter(None, map(self.known, use.args[:2])):
            # In `previous = x.detach()`, other uses mark the call. The same place makes it the same finding.
            taking = known.alias.taking if known.alias else None
            if taking and taking.name in DETACHING and (node := node_of(taking.site)) and is_within(node, name.value):
                self._report(taking, record, also, is_hint=not is_proved)
                return
        facts = messages.facts_for([name.kept], is_weight=any(map(_is_trainable, use.args[:2])))
        self._file(statement_of(name.target), record, also, messages.SECOND_NAME, facts, is_hint=not is_proved)

    def _file(
        self,
        at: CallSite | ast.AST,
        record: StorageRecord,
        also: list[Related],
        label: str,
        facts: Facts,
        *,
        is_hint: bool = False,
    ) -> None:
        node, place = (node_of(at), at) if isinstance(at, CallSite) else (at, code_of(at).location(at))
        # One use of a state_dict shows in each of its entries, so only one of them counts the repeats.
        key = location_of(place), is_hint
        if key in self._counted_by and self._counted_by[key]() not in (None, record):
            return
        self._counted_by[key] = weakref.ref(record)
        if not self.counts_repeat(place, is_hint=is_hint):
            write = next(iter(self.aliases_of(record).last_write), None)
            also = related("written", messages.WRITTEN, write) + also
            helps = messages.help_for(node, facts, is_hint=is_hint)
            self.found(place, label, facts=facts, also=also, help=helps, is_hint=is_hint)


def _are_same(a: object, b: object) -> bool:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return False
    return existing_record(a) is existing_record(b) and Region.of(a) == Region.of(b)


def _has_moved(call: Call, known: Known) -> bool:
    """Whether the memory has been written since this line first got it as both operands."""
    clock = known.aliases.clock(known.record, Region.of(call.receiver))
    return known.aliases.compared.setdefault(call.site.instruction, clock) != clock


def _effect_of(call: Call) -> str:
    if call.name in _LOADING:
        return messages.LOADED_ONTO_ITSELF
    return messages.BLENDED if call.name in BLENDING else messages.COMPARED


def _is_trainable(kept: object) -> bool:
    return isinstance(kept, Tensor) and kept.requires_grad and is_weight(kept)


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


CHECKS = [AliasedSnapshot, KeptByHook, KeptByObject, RefilledArray, KeptOptimizerState]
