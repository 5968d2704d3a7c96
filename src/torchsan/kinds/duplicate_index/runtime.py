"""An indexed write hits one element more than once."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import torch
from torch import Tensor

from torchsan.checks.base import Check, Reporter
from torchsan.checks.calls import only_makes_a_view, only_takes_the_shape
from torchsan.checks.elements import Elements
from torchsan.kinds.duplicate_index import KIND, Facts, cures
from torchsan.kinds.duplicate_index.collisions import (
    Collision,
    IndexedWrite,
    index_needs_sync,
    index_of,
    plainly_repeats,
)
from torchsan.operators import Elements as ElementUse
from torchsan.operators import out_of_place_names
from torchsan.operators.families import FILLS
from torchsan.regions.overlap import overlaps
from torchsan.regions.region import Region
from torchsan.syntax.running import node_of
from torchsan.trace import situations
from torchsan.trace.devices import FIRST_ROUNDS, PendingFlag, SyncBudget, is_capturing
from torchsan.trace.events import Backward, Call
from torchsan.trace.listeners import EVERY_TIME, FIRST_CALLS, Interest
from torchsan.trace.private import unobserved
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import StorageRecord, record_of

_ALWAYS_UP_TO = 4096
"""A line with larger indices is checked ever more seldom."""
_LARGEST_FLAGGED = 2**14
"""How many elements of one write are kept on a device until its flag is read."""
_LARGEST_PICTURE = 2**22
_PICKING = out_of_place_names(lambda row: row.index_position is not None and row.elements is ElementUse.MOVED)
_PICKING |= {"__getitem__"}
_REFUSALS = RuntimeError, IndexError, TypeError, ValueError, KeyError


class _PendingWrites:
    """Indexed writes on a device, each with a flag that will say whether it may hit an element twice."""

    _MOST_ELEMENTS = 2**20
    _SMALLEST_SHARE = 2**10  # since each also takes a block of pinned memory, and an event

    def __init__(self) -> None:
        self._queue: deque[tuple[PendingFlag, IndexedWrite]] = deque()
        self._elements = 0

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def has_room(self) -> bool:
        return self._elements < self._MOST_ELEMENTS

    def add(self, write: IndexedWrite, *, is_update: bool) -> None:
        write = write.kept(is_update=is_update)
        self._queue.append((PendingFlag(write.may_collide(is_update=is_update)), write))
        self._elements += max(len(write.values), self._SMALLEST_SHARE)

    def take_flagged(self, *, waits: bool) -> Iterator[IndexedWrite]:
        """Remove the writes whose flags are ready, and yield those whose flags are set."""
        while self._queue:
            try:
                flag, write = oldest = self._queue.popleft()
            except IndexError:  # another thread has taken the last
                return
            if not (flag.is_ready() or (waits and not is_capturing(flag.device))):
                self._queue.appendleft(oldest)
                return
            self._elements -= max(len(write.values), self._SMALLEST_SHARE)
            with unobserved():
                is_set = flag.wait()
            if is_set:
                yield write


class Duplicates(Check):
    """On a GPU, a line's first runs are judged at once. Later the device only sets a flag, which is read when ready."""

    kind = KIND
    before_call_names = frozenset({"__setitem__", "index_put_", "put_", "index_copy_", "scatter_"})
    after_call_names = frozenset({"index_put", "put", "index_copy", "scatter"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._visits: Counter[Instruction] = Counter()
        self._syncs, self._syncs_for_flags = SyncBudget(), SyncBudget()
        self._pending = _PendingWrites()
        self._too_large: set[Instruction] = set()
        self._judge_next: set[Instruction] = set()
        self._reported: set[Instruction] = set()

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if not site.is_direct:
            return None
        return Interest(0, situations.INDEX_ARRAY) if name == "__setitem__" else EVERY_TIME

    def before_call(self, call: Call) -> None:
        self._check(call, call.receiver)

    def after_call(self, call: Call) -> None:
        self._check(Call(f"{call.name}_", call.args, call.kwargs, call.site), call.result)

    def _check(self, call: Call, destination: Tensor) -> None:
        target = call.receiver
        try:
            repeats = plainly_repeats(call) if isinstance(target, Tensor) and target.is_cpu else None
        except RuntimeError:  # a wrapper of `torch.func` has no values to list
            repeats = None
        if repeats is False or _accumulates(call):
            return
        if repeats and call.site.instruction in self._reported and call.visit > FIRST_CALLS:
            self.counts_repeat(call.site)  # as on a device, without a look at the values
            return
        size = _index_size(call)
        if size < 2 or not isinstance(target, Tensor):
            return
        instruction, is_on_device = call.site.instruction, not target.is_cpu
        if size > _ALWAYS_UP_TO or is_on_device:
            visits = self._visits[instruction] = self._visits[instruction] + 1
            if size > _ALWAYS_UP_TO and visits > 16 and visits & (visits - 1):
                return
        record = record_of(destination)
        if record is None or any(record_of(each) is None for each in call.tensors()) or is_capturing(target.device):
            return
        if is_on_device:
            self._read_flags()
            is_due = self._visits[instruction] <= FIRST_ROUNDS or instruction in self._judge_next
            self._judge_next.discard(instruction)
            may_flag = PendingFlag.is_supported(target.device) and instruction not in self._too_large
            if may_flag and not index_needs_sync(index_of(call)):
                if not is_due:
                    self._compute_flag(call, target)
                    return
            elif not self._syncs.allows(target.device, instruction):
                return
        self._judge(call, target, destination, record)

    def _judge(self, call: Call, target: Tensor, destination: Tensor, record: StorageRecord) -> None:
        with unobserved():
            try:
                write = self._write_of(call, target)
                collision = write and write.collision(is_update=_is_update(call.site.instruction))
            except _REFUSALS:  # the call itself is about to say so
                return
            edge = _edge_of(collision) if collision else None
            region = Region.of(destination.detach().select(*edge)) if edge else None
        if collision and region is not None:
            record.listener_state[self] = collision, region
            self.subscribe_to_reads(record)
        elif collision:
            self._report(collision)

    def _write_of(self, call: Call, target: Tensor) -> IndexedWrite | None:
        write = IndexedWrite.of(call, target)
        if write and not target.is_cpu and len(write.values) > _LARGEST_FLAGGED:
            self._too_large.add(call.site.instruction)
        return write

    def _compute_flag(self, call: Call, target: Tensor) -> None:
        with unobserved(), suppress(*_REFUSALS):
            write = self._write_of(call, target) if self._pending.has_room else None
            if write and call.site.instruction not in self._too_large:
                self._pending.add(write, is_update=_is_update(call.site.instruction))

    def _read_flags(self, *, waits: bool = False) -> None:
        if self._pending:
            for write in self._pending.take_flagged(waits=waits):
                self._judge_late(write)

    def _judge_late(self, write: IndexedWrite) -> None:
        instruction = write.site.instruction
        if instruction in self._reported:
            self.counts_repeat(write.site)
        elif self._syncs_for_flags.allows(write.values.device, instruction):
            with unobserved():
                collision = write.collision(is_update=_is_update(instruction))
                edge = _edge_of(collision) if collision else None
            if edge:  # what became of that row can no longer be told
                self._judge_next.add(instruction)
            elif collision:
                self._report(collision)

    def before_backward(self, backward: Backward) -> None:
        self._read_flags()

    def flush(self, *, is_final: bool) -> None:
        self._read_flags(waits=True)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        """Unwanted values are often sent to a spare first or last row. That is no bug, unless the row is read."""
        collision, edge = record.listener_state[self]
        if only_makes_a_view(call, record) or only_takes_the_shape(call) or not overlaps(Region.of(tensor), edge):
            return
        is_cleared = call.name in FILLS or (call.name == "__setitem__" and isinstance(call.args[2], int | float))
        if tensor is call.target and not is_cleared:
            return
        self.unsubscribe_from_reads(record)
        if not is_cleared and call.name not in _PICKING and not is_capturing(tensor.device):
            self._report(collision)

    def _report(self, collision: Collision) -> None:
        site, view_spec, repeated, lost, is_update, known = collision
        self._reported.add(site.instruction)
        if self.counts_repeat(site):
            return
        shape, picture = view_spec.region.shape, None
        with unobserved():
            first = ", ".join(str(int(each)) for each in torch.unravel_index(repeated[0], shape))
            if view_spec.region.numel <= _LARGEST_PICTURE:
                mask = repeated.new_zeros(view_spec.region.numel, dtype=torch.bool).index_fill_(0, repeated, True)
                picture = Elements.of_mask(mask.view(shape), view_spec).picture
        label = f"1 write is lost in {view_spec}, at [{first}]"
        if lost > 1:
            label = f"{lost:,} writes are lost in {view_spec}, the first at [{first}]"
        helps = cures.helps(node_of(site), known)
        self.found(site, label, help=helps, picture=picture, facts=Facts(is_update=is_update))


def _edge_of(collision: Collision) -> tuple[int, int] | None:
    """An axis and its first or last position, if all the repeats of an assignment lie there."""
    shape = collision.view_spec.region.shape
    for axis, along in enumerate(() if collision.is_update else torch.unravel_index(collision.repeated, shape)):
        for end in (shape[axis] - 1, 0):
            if shape[axis] > 1 and bool((along == end).all()):
                return axis, end
    return None


def _index_size(call: Call) -> int:
    """How many integers the index holds. Masks and slices cannot repeat."""
    index = index_of(call)
    is_nested = isinstance(index, list) and bool(index) and not isinstance(index[0], int)
    parts = index if isinstance(index, tuple) or is_nested else (index,)
    return max(map(_integers_in, parts), default=0)


def _integers_in(part: object) -> int:
    if isinstance(part, Tensor):
        return 0 if part.dtype in (torch.bool, torch.uint8) or part.is_nested else part.numel()
    if isinstance(part, list | tuple):
        return 0 if part and isinstance(part[0], bool) else max([len(part), *map(_integers_in, part[:1])])
    is_array = getattr(getattr(part, "dtype", None), "kind", "") in ("i", "u")
    return int(getattr(part, "size", 0)) if is_array else 0


def _accumulates(call: Call) -> bool:
    if call.name in ("index_put_", "put_"):
        return bool(call.argument(3, "accumulate"))
    return "reduce" in call.kwargs


@lru_cache(maxsize=1024)
def _is_update(instruction: Instruction) -> bool:
    return cures.is_update(node_of(instruction))


CHECKS = [Duplicates]
