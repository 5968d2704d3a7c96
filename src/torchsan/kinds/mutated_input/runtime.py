"""Studies the first writes on each call path, and reports one when a read by way of another holder gets its values."""

from __future__ import annotations

import weakref
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import islice

from torch import Tensor
from torch.utils.data import get_worker_info

from torchsan.checks.base import Check, Reporter, location_of
from torchsan.checks.calls import only_makes_a_view, only_takes_the_shape
from torchsan.checks.in_place_layers import InPlaceLayers
from torchsan.findings.finding import Related
from torchsan.kinds.mutated_input import KIND, cures
from torchsan.kinds.mutated_input.buffers import Buffers
from torchsan.kinds.mutated_input.levels import Form, Written, levels_of
from torchsan.kinds.mutated_input.old_values import OldValues
from torchsan.kinds.mutated_input.rules import victims_of
from torchsan.kinds.mutated_input.samples import Sample, sample_in
from torchsan.kinds.mutated_input.stack import RunningFunction, running_functions
from torchsan.kinds.mutated_input.suspects import Suspect
from torchsan.kinds.mutated_input.victims import Victim
from torchsan.kinds.mutated_input.writes import (
    changes_values,
    form_of,
    is_accumulating,
    is_counting,
    is_refill,
    is_test_for_equality,
)
from torchsan.syntax.nodes import statement_of
from torchsan.syntax.running import node_of
from torchsan.trace import torch_frames
from torchsan.trace.context import running_module
from torchsan.trace.devices import SyncBudget, is_capturing
from torchsan.trace.events import ANY_WRITING_CALL, Backward, Call, tensors_in
from torchsan.trace.listeners import AT_FIRST, Interest
from torchsan.trace.sites import CallSite, Instruction, frames, stack_key
from torchsan.trace.storage_records import StorageRecord, address_of, existing_record, record_of
from torchsan.trace.variables import FrameRef

_FIRST_VISITS = 6  # of one call path; one to the same storage as the last counts twice
_GROWTH = 4  # after them, a pair of spot checks is studied whenever the visits have grown by this factor
_MOST_STUDIES_OF_A_LINE = 256  # besides its spot checks
_MOST_PATHS = 50_000
_MOST_TARGETS = 4  # of one foreach call
_MOST_WATCHED = 32  # storages at one time
_MOST_READS = 256  # of one storage, before its suspects are dropped
_MOST_WRITES = 2000  # the same, by the program's writes to any storage
_MOST_BACKWARDS = 2
_EACH_TIME = "the stored sample is changed once more each time that it is fetched"
_IN_A_WORKER = "a worker loses its changes when it ends; they pile up with `num_workers=0` or `persistent_workers=True`"


@dataclass(eq=False)
class Watch:
    """The suspects of one storage, and how long they have been waited for."""

    since_write: int
    since_backward: int
    suspects: list[Suspect] = field(default_factory=list)
    reads: int = 0
    is_reported: bool = False


class MutatedInput(Check):
    """Finds suspects at a write, by the rules of `rules.py` and `samples.py`, and waits for their reads."""

    kind = KIND
    needs = (Buffers, InPlaceLayers)
    before_call_names = frozenset({ANY_WRITING_CALL})

    def __init__(self, reporter: Reporter, buffers: Buffers, layers: InPlaceLayers) -> None:
        super().__init__(reporter)
        self._buffers, self._layers, self._syncs = buffers, layers, SyncBudget(visits=16)
        self._visits: dict[int, tuple[int, int, int]] = {}
        """For each path: how often it was studied, and the last such visit and storage."""
        self._studies: Counter[int] = Counter()
        self._watched: deque[weakref.ref[StorageRecord]] = deque()
        self._samples: dict[Instruction, dict[int, Sample]] = {}
        self._reported: dict[object, bool] = {}  # whether it was only a hint
        self._held_back: list[tuple[Suspect, Related]] = []
        self._writes = self._backwards = 0

    # At a write

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return AT_FIRST if changes_values(name) else None

    def before_call(self, call: Call) -> None:
        self._writes += 1
        if self._watched or self._held_back:
            self._drop_old_suspects()
        site = call.site
        if self._samples and (samples := self._samples.get(site.instruction)):
            self._check_samples(call, samples)
            self.keep_listening()
        if self._held_back:
            self.keep_listening()  # they are filed after so many writes
        if (not torch_frames.is_in_pytorch(site) or form_of(call) is Form.FLAG) and self._is_due(call):
            for target in islice(tensors_in(call.target), _MOST_TARGETS):
                if (record := record_of(target)) is not None and target.numel() and not is_capturing(target.device):
                    self._study(call, target, record)

    def _is_due(self, call: Call) -> bool:
        """Count a visit of its call path. The key is a hash, since to keep a code object is a leak."""
        line = hash((call.site.instruction, call.site.library))
        if self._studies[line] >= _MOST_STUDIES_OF_A_LINE and not call.is_spot_check:
            return False
        if len(self._visits) > _MOST_PATHS:
            self._visits.clear()
            self._studies.clear()
        path = hash((call.site.library, *stack_key()))
        storage = id(next(map(record_of, tensors_in(call.target)), None))
        visits, last_studied, last_storage = self._visits.get(path, (0, 0, 0))
        if visits < _FIRST_VISITS:
            self.keep_listening()
        elif not call.is_spot_check or last_studied + 1 < call.visit < _GROWTH * last_studied:
            return False
        self._visits[path] = visits + (2 if storage == last_storage else 1), call.visit, storage
        self._studies[line] += 1
        return True

    def _study(self, call: Call, target: Tensor, record: StorageRecord) -> None:
        watch: Watch | None = record.listener_state.get(self)
        stack = list(running_functions(record))
        if (watch and watch.is_reported) or not any(map(_may_hold, stack)):
            return
        is_buffer = self._buffers.has(record) or is_counting(call, target)
        written = Written(form_of(call), is_buffer, is_accumulating(call, target))
        levels = list(levels_of(written, stack))
        victims = [victim for level in levels for victim in victims_of(level)]
        victims = [each for each in victims if self._is_new(each, call.site)]
        old = OldValues(target) if victims else None
        for victim in victims:
            function = stack[victim.depth]
            assert old is not None
            suspect = Suspect(victim, call.site, old, running_module(frames()), list(map(FrameRef, function.frames)))
            suspect.callee = FrameRef(function.callee) if function.callee else None
            self._watch(suspect, target, record)
        if levels and (sample := sample_in(target, levels, stack)):
            self._samples.setdefault(call.site.instruction, {}).setdefault(address_of(target), sample)
            if sample.is_of_dataset and get_worker_info() is not None:
                victim = sample.victim._replace(is_hint=True)
                self._watch(Suspect(victim, call.site, OldValues(target), None, notes=[_IN_A_WORKER]), target, record)

    def _check_samples(self, call: Call, samples: dict[int, Sample]) -> None:
        """The second time that a line writes to the same stored sample."""
        target = call.target
        record = record_of(target) if isinstance(target, Tensor) else None
        sample = samples.get(address_of(target)) if record is not None else None
        if record is None or sample is None or is_capturing(target.device):
            return
        if sample.fetch is not None and not sample.fetch.has_ended:
            return
        del samples[address_of(target)]
        if sample.store() is not None:
            suspect = Suspect(sample.victim, call.site, OldValues(target), None, notes=[_EACH_TIME])
            suspect.needs_module = not sample.is_of_dataset
            self._watch(suspect, target, record)

    def _watch(self, suspect: Suspect, target: Tensor, record: StorageRecord) -> None:
        watch: Watch | None = record.listener_state.get(self)
        if watch is None:
            watch = record.listener_state[self] = Watch(self._writes, self._backwards)
            self._watched.append(weakref.ref(record))
        self.subscribe_to_reads(record)
        for at, earlier in enumerate(watch.suspects):
            if earlier.is_like(suspect):  # the first write that changes anything takes the blame
                if not self._has_changed(earlier, target):
                    watch.suspects[at] = suspect
                return
        watch.suspects.append(suspect)

    def _has_changed(self, suspect: Suspect, read: Tensor, index: object = ...) -> bool:
        return self._syncs.allows(read.device, suspect.site.instruction) and suspect.old.differ_in(read, index)

    def _drop_old_suspects(self) -> None:
        while self._watched:
            record = self._watched[0]()
            watch: Watch | None = record.listener_state.get(self) if record else None
            if record and watch:
                is_old = (
                    self._writes - watch.since_write > _MOST_WRITES
                    or self._backwards - watch.since_backward > _MOST_BACKWARDS
                )
                if not is_old and len(self._watched) <= _MOST_WATCHED:
                    break
                self._forget(record)
            self._watched.popleft()
        if not self._writes % _MOST_WRITES:
            self.flush(is_final=False)

    def _forget(self, record: StorageRecord) -> None:
        record.listener_state.pop(self, None)
        self.unsubscribe_from_reads(record)

    def stop(self) -> None:
        for record in filter(None, (each() for each in self._watched)):
            self._forget(record)
        super().stop()

    # At a read

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        watch: Watch | None = record.listener_state.get(self)
        if watch is None or only_takes_the_shape(call) or only_makes_a_view(call, record):
            return
        watch.reads += 1
        is_target = any(each is tensor for each in tensors_in(call.target))
        if watch.reads > _MOST_READS or (is_target and is_refill(call)):
            watch.suspects, watch.reads = [], 0
            self.unsubscribe_from_reads(record)
            return
        if (is_target and call.name == "__setitem__") or is_test_for_equality(call):
            return
        index = call.args[1] if call.name == "__getitem__" and tensor is call.receiver else ...
        for suspect in sorted(watch.suspects, key=lambda each: each.victim.is_hint):
            read = suspect.place_of_read(call, tensor, is_target=is_target)
            if read is not None and self._has_changed(suspect, tensor, index):
                self._report(suspect, read)
                watch.is_reported = not suspect.victim.is_hint
                watch.suspects = [each for each in watch.suspects if not watch.is_reported and not each.victim.is_hint]
                break
        watch.suspects = [each for each in watch.suspects if each.may_still_read()]
        if not watch.suspects:
            self.unsubscribe_from_reads(record)

    def call_failed(self, call: Call, error: Exception) -> None:
        """The changed values may be why, as with an ignore index that reaches an embedding."""
        if self._watched and call.target is None:
            for tensor in call.tensors():
                if call.name == "__getitem__" and tensor is call.receiver:
                    continue  # the index was at fault, and nothing was read
                if (record := existing_record(tensor)) is not None and self in record.read_listeners:
                    self.on_read(call, tensor, record)

    # Reports

    def _report(self, suspect: Suspect, read: Related) -> None:
        if self._is_new(suspect.victim, suspect.site):
            self._reported |= dict.fromkeys(_places_of(suspect.victim, suspect.site), suspect.victim.is_hint)
            self._held_back.append((suspect, read))
            if not suspect.function:  # a worker may never come to a backward
                self.flush(is_final=False)

    def _is_new(self, victim: Victim, site: CallSite) -> bool:
        """A finding may follow a hint."""
        earlier = [self._reported[each] for each in _places_of(victim, site) if each in self._reported]
        return not earlier or (all(earlier) and not victim.is_hint)

    def after_backward(self, backward: Backward) -> None:
        self._backwards += 1
        if self._watched or self._held_back:
            self._drop_old_suspects()
            self.flush(is_final=False)

    def flush(self, *, is_final: bool) -> None:
        """A report waits for the next backward, since another kind may then say more about the same write."""
        held_back, self._held_back = self._held_back, []
        others = [each for each in self.reporter.report.findings if each.kind != KIND.name] if held_back else []
        for suspect, read in held_back:
            if not cures.is_explained_by(others, location_of(suspect.site), suspect.victim):
                self._file(suspect, read)

    def _file(self, suspect: Suspect, read: Related) -> None:
        victim, site = suspect.victim, suspect.site
        self.found(
            site,
            cures.label_of(victim),
            facts=cures.facts_of(victim),
            also=[*cures.aliases_of(victim), read, *self._layers.built_at(suspect.module, site)],
            notes=suspect.notes,
            help=cures.help_for(victim, node_of(site), suspect.module, is_direct=site.is_direct),
            module=suspect.module,
            is_hint=victim.is_hint,
        )


def _may_hold(function: RunningFunction) -> bool:
    """A quick test, before any source is read. A method may have the tensor in an attribute."""
    return function.is_users and (bool(function.holders()) or function.own_object is not None)


def _places_of(victim: Victim, site: CallSite) -> list[object]:
    """One mistake shows in each write of a statement, and in each write through one alias."""
    node = node_of(site)
    return [statement_of(node) if node else site.instruction, *victim.aliases[:1]]


CHECKS = [MutatedInput]
