"""Keeps a flag for each unwritten element of a new tensor, and follows those flags into the calls that read it."""

from __future__ import annotations

import ast
import weakref
from collections import defaultdict, deque
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.calls import ALLOCATING, is_uninitialized, only_makes_a_view, only_takes_the_shape
from torchsan.checks.elements import Elements
from torchsan.kinds.uninitialized_read import KIND, LABEL, read_by, uninitialized_state
from torchsan.kinds.uninitialized_read.allocation import Allocation, Read, sample_of, sampled
from torchsan.kinds.uninitialized_read.cures import Use, help_for
from torchsan.kinds.uninitialized_read.native_calls import was_given_to_native_code
from torchsan.kinds.uninitialized_read.uses import belongs_to_a_model, is_result_unused
from torchsan.operators import plain_name
from torchsan.operators.families import RESIZES
from torchsan.operators.spellings import FOREACH
from torchsan.regions.region import Region
from torchsan.syntax.running import node_of
from torchsan.trace import nodes, situations, threads, torch_frames
from torchsan.trace.call_names import STORES
from torchsan.trace.devices import SyncBudget, is_capturing
from torchsan.trace.events import Backward, Call, tensors_in, thread
from torchsan.trace.listeners import AT_FIRST, EVERY_TIME, FIRST_CALLS, Interest
from torchsan.trace.private import root_of, unobserved
from torchsan.trace.sites import PASS_THROUGH, TORCH_FOLDER, CallSite, Instruction, frames, owners, user_stack
from torchsan.trace.storage_records import StorageRecord, ViewSpec, existing_record, is_exposed, record_of
from torchsan.trace.store_log import StoreLog
from torchsan.trace.writes import Write

_LARGEST = 2**26
_DEEPEST = 16
_FIRST_READS = 32
"""After so many reads of one allocation, only a line's first reads and its spot checks are followed."""
_MOST_KEPT = 512
"""So many of a line's allocations are all followed while the program keeps them, as it does a model's parameters."""
_LONGEST_WARM_UP = 12
"""How many backward passes may come before a CUDA graph is captured. DDP needs 11."""
_EXPORTS = frozenset({"data_ptr", "untyped_storage", "storage", "numpy", "__array__", "__dlpack__"})
_COPIES_INTO = uninitialized_state.COPIES_INTO | {f"{FOREACH}copy_"}


class _PossibleWarmUp(NamedTuple):
    """A read that may be the warm-up of a CUDA graph, whose input is filled only before each replay."""

    site: CallSite
    read: Read
    origin: weakref.ref[StorageRecord]
    backward_passes: int


class UninitializedRead(Check):
    """Reports the allocation, once arithmetic spreads an unwritten element where it can no longer be masked."""

    kind = KIND
    before_call_names = RESIZES
    after_call_names = RESIZES | ALLOCATING | _COPIES_INTO | _EXPORTS

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._filled_elsewhere: set[Instruction] = set()
        self._filled_in_parts: set[Instruction] = set()
        """The lines whose tensors get their values through an index or a view, which may leave a gap at any time."""
        self._latest: defaultdict[Instruction, deque[weakref.ref[StorageRecord]]] = defaultdict(lambda: deque(maxlen=3))
        self._size_before = 0
        self._syncs = SyncBudget()
        self._waiting: list[_PossibleWarmUp] = []

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if name in _EXPORTS:
            return Interest(0, situations.FOLLOWED)  # so that `on_read` gets each
        if name in _COPIES_INTO:
            return Interest(0, situations.FOLLOWED_SOURCE)
        if not site.is_direct and not torch_frames.is_in_to_empty(site):
            return None
        return AT_FIRST if site.is_direct and name in ALLOCATING else EVERY_TIME

    def start(self) -> None:
        if not (self.reporter.follows_gap and threads.others_may_compute()):  # which could fill a tensor unseen
            super().start()

    def before_call(self, call: Call) -> None:
        tensor = call.receiver
        has_memory = record_of(tensor) is not None
        self._size_before = tensor.untyped_storage().nbytes() // tensor.element_size() if has_memory else 0

    def after_call(self, call: Call) -> None:
        site, tensor = call.site, call.result
        if call.name in _COPIES_INTO:
            for part in call.per_tensor():
                self._follow_store(part)
        if call.name in _COPIES_INTO or call.name in _EXPORTS:
            return
        if self._waiting:
            self._report_uncaptured()
        if site.instruction in self._filled_elsewhere or "out" in call.kwargs:
            return
        if site.instruction in self._filled_in_parts:
            self.keep_listening()
        if is_uninitialized(call):
            self._track(tensor, site)
            if call.visit < _MOST_KEPT and self._is_keeping_results(site.instruction, tensor):
                self.keep_listening()
        elif call.name in RESIZES and tensor.numel() > self._size_before and (allocation := self._track(tensor, site)):
            with unobserved():
                allocation.flags = torch.arange(allocation.size, device=tensor.device) >= self._size_before

    def _is_keeping_results(self, line: Instruction, tensor: Tensor) -> bool:
        """Whether the one before the last is alive. In any loop, the last may be waiting for its name to be rebound."""
        latest = self._latest[line]
        if (record := existing_record(tensor)) is not None:
            latest.append(weakref.ref(record))
        return len(latest) == latest.maxlen and latest[0]() is not None

    def _follow_store(self, call: Call) -> None:
        """Flag what `target[index] = source` has made of the source's unwritten elements."""
        source = uninitialized_state.source_of(call)
        allocation = self._allocation_of(source) if isinstance(source, Tensor) else None
        if allocation is None or allocation.read or self._allocation_of(call.receiver):
            return
        with unobserved():
            if self._syncs.allows(source.device, call.site) and self._has_unwritten(source, allocation):
                self._pass_on(uninitialized_state.stored(call, self._unwritten_in), call.receiver, allocation, None)

    def _track(self, tensor: Tensor, site: CallSite) -> Allocation | None:
        record = record_of(tensor)
        size = tensor.untyped_storage().nbytes() // tensor.element_size() if record else 0
        if record is None or size > _LARGEST or self in record.write_listeners or is_capturing(tensor.device):
            return None
        with unobserved():
            allocation = record.write_listeners[self] = Allocation(
                site, size, tensor.element_size(), sample_of(tensor).clone(), tensor.device, StoreLog(self, tensor)
            )
        if not tensor.is_cpu:
            allocation.names = next((frame.f_globals for frame in frames() if frame.f_code is site.code), None)
            allocation.origin = weakref.ref(record) if tensor.is_cuda else None
        self.subscribe_to_reads(record)
        return allocation

    def _forget(self, record: StorageRecord) -> None:
        record.write_listeners.pop(self, None)
        record.store_log = None
        if not any(each.origin() is record for each in self._waiting):
            self.unsubscribe_from_reads(record)

    def before_write(self, write: Write) -> None:
        allocation: Allocation = write.record.write_listeners[self]
        is_indexed = write.selection is not None or getattr(thread.call, "name", None) == "__setitem__"
        if is_indexed or root_of(write.target) is not write.target:
            self._filled_in_parts.add(allocation.site.instruction)
        kept_by, allocation.kept_by = allocation.kept_by, 0
        if kept_by == id(thread.call):
            return
        region = write.view_spec.region
        is_whole = write.selection is None and region.numel >= allocation.size and region.is_dense
        is_reinterpreted = (
            allocation.is_reinterpreted_by(write.target) or region.span[1] > allocation.size * allocation.itemsize
        )
        device, selection = write.target.device, write.selection
        must_wait = selection is not None and selection.needs_sync and not self._syncs.allows(device, write.site)
        if is_whole or is_reinterpreted or must_wait or is_capturing(device) or not self.is_active:
            self._forget(write.record)
            return
        with unobserved():
            allocation.written_since_check += write.count * (1 + len(allocation.log))  # a loop's stores are alike
            unwritten = allocation.made_flags()
            allocation.log.clear_flags(unwritten)
            flags = unwritten.as_strided(region.shape, region.strides, region.offset)
            if selection:
                selection.put(flags, torch.zeros_like(selection.of(flags)))
            else:
                flags.fill_(False)
            allocation.is_partly_filled, write.record.store_log = True, allocation.log
            # Looking after every write would make filling row by row quadratic.
            if allocation.written_since_check >= allocation.size:
                allocation.written_since_check = 0
                if self._syncs.allows(device, write.site) and not unwritten.any():
                    self._forget(write.record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        if (allocation := record.write_listeners.get(self)) is not None:
            allocation.reads += 1
            if allocation.reads == _FIRST_READS:
                self.back_off_from_reads(record)
            is_studied = call.visit <= FIRST_CALLS or call.is_spot_check or call.name in _EXPORTS
            if allocation.reads > _FIRST_READS and not is_studied:
                return
        if call.name in STORES and call.args and tensor is call.args[0] and not self._waiting:
            return
        for part in call.per_tensor():
            if part is call or any(each is tensor for each in part.args):
                self._follow_read(part, tensor, record, id(call))

    def _follow_read(self, call: Call, tensor: Tensor, record: StorageRecord, identity: int) -> None:
        """`identity` is that of the whole call, where `call` is one part of a foreach call."""
        allocation: Allocation | None = record.write_listeners.get(self)
        if self._waiting and is_capturing(tensor.device):
            self._filled_elsewhere.update(each.site.instruction for each in self._waiting if each.origin() is record)
        if allocation is None or only_makes_a_view(call, record) or only_takes_the_shape(call):
            return
        storage = tensor.untyped_storage()
        is_exported = allocation.read is None and (call.name in _EXPORTS or is_exposed(record, storage))
        if is_exported or allocation.is_reinterpreted_by(tensor):
            self._forget(record)
            return
        with unobserved():
            if uninitialized_state.only_moves(call, tensor):
                may_sync = self._syncs.allows(tensor.device, call.site)
                moved = uninitialized_state.moved(call, self._unwritten_in) if may_sync else None
                # The result comes first, since it may be a few rows of a large buffer.
                if moved is not None and moved.any() and self._is_among(call, tensor, allocation):
                    self._pass_on(moved, call.result, allocation, allocation.read)
                return
            may_matter = allocation.read or uninitialized_state.may_use(call, tensor)
            if not may_matter or not self._syncs.allows(tensor.device, call.site):
                return
            flags = uninitialized_state.used(call, tensor, self._unwritten_in)
            if flags is None and allocation.read and call.target is None and call.name != "__setitem__":
                flags = allocation.unwritten_in(tensor)
            if flags is not None and flags.any():
                self._on_arithmetic(call, tensor, record, flags, identity)

    def _on_arithmetic(self, call: Call, tensor: Tensor, record: StorageRecord, flags: Tensor, identity: int) -> None:
        allocation: Allocation = record.write_listeners[self]
        if self._is_filled_elsewhere(tensor, allocation):
            self._forget(record)
            return
        read = allocation.read or _read_of(call, tensor, flags, allocation)
        is_added_to = call.target is tensor and allocation.read is None
        is_meant = is_added_to or read.use.is_parameter or read.use.is_partly_filled  # and so no dummy input
        if not is_meant and not belongs_to_a_model(node_of(allocation.site)) and is_result_unused(_running_nodes()):
            # The results are followed all the same: another file or a later cell may yet use them.
            for result in filter(record_of, tensors_in(call.result)):
                self._pass_on(flags.new_ones(result.shape, device=result.device), result, allocation, read)
            if call.target is tensor:
                allocation.kept_by = identity
            return
        if call.name == "tolist" and allocation.read is None:
            self._report(allocation.site, read, is_hint=True)  # Python may yet leave those items out
            return
        may_be_masked = call.target is None or allocation.read
        spread = uninitialized_state.computed(call, self._unwritten_in) if may_be_masked else None
        if spread is not None and not spread.all():
            if call.target is None:
                self._pass_on(spread, call.result, allocation, read)
                return
            if call.target is tensor:
                if allocation.unwritten is not None and spread.shape == tensor.shape:
                    allocation.unwritten_in(tensor).copy_(spread)  # `mask &= valid` leaves fewer
                allocation.kept_by = identity
                return
        if allocation.origin is not None and len(self._waiting) < _LONGEST_WARM_UP**2:
            self._waiting.append(_PossibleWarmUp(allocation.site, read, allocation.origin, nodes.backward_passes))
        else:
            self._report(allocation.site, read)
        self._forget(record)

    def _report_uncaptured(self, *, everything: bool = False) -> None:
        """Report the reads that no capture has followed, and that none can follow any more."""
        waiting, self._waiting = self._waiting, []
        for each in waiting:
            origin = each.origin()
            if everything or origin is None or nodes.backward_passes > each.backward_passes + _LONGEST_WARM_UP:
                if origin is not None and self not in origin.write_listeners:
                    self.unsubscribe_from_reads(origin)
                if each.site.instruction not in self._filled_elsewhere:
                    self._report(each.site, each.read)
            else:
                self._waiting.append(each)

    def before_backward(self, backward: Backward) -> None:
        if self._waiting:
            self._report_uncaptured()

    def flush(self, *, is_final: bool) -> None:
        self._report_uncaptured(everything=True)

    def flush_at_gap(self) -> None:
        self._report_uncaptured()

    def _has_unwritten(self, tensor: Tensor, allocation: Allocation) -> bool:
        return bool(allocation.unwritten_in(tensor).any()) and not self._is_filled_elsewhere(tensor, allocation)

    def _is_among(self, call: Call, tensor: Tensor, allocation: Allocation) -> bool:
        """Whether this operand has given the call's result its unwritten elements."""
        if call.name == "__getitem__":
            return not self._is_filled_elsewhere(tensor, allocation)
        return self._has_unwritten(tensor, allocation)

    def _is_filled_elsewhere(self, tensor: Tensor, allocation: Allocation) -> bool:
        if allocation.read is None:
            changed = (sample_of(tensor) != allocation.sample).any(1)
            unwritten = allocation.unwritten
            has_changed = (changed if unwritten is None else changed & sampled(unwritten)).any()
            if has_changed or _went_to_a_kernel(allocation):
                self._filled_elsewhere.add(allocation.site.instruction)
        return allocation.site.instruction in self._filled_elsewhere

    def _pass_on(self, flags: Tensor | None, result: object, source: Allocation, read: Read | None) -> None:
        """Flag the elements of a result that were made from unwritten ones."""
        if flags is None or not isinstance(result, Tensor) or flags.shape != result.shape or not flags.any():
            return
        if 0 not in result.stride() and (allocation := self._track(result, source.site)):
            allocation.read = read
            allocation.flags = torch.zeros(allocation.size, dtype=torch.bool, device=result.device)
            allocation.origin, allocation.is_partly_filled = source.origin, source.is_partly_filled
            allocation.unwritten_in(result).copy_(flags)

    def _allocation_of(self, tensor: Tensor) -> Allocation | None:
        record = existing_record(tensor)
        allocation: Allocation | None = record.write_listeners.get(self) if record else None
        return None if allocation is None or allocation.is_reinterpreted_by(tensor) else allocation

    def _unwritten_in(self, tensor: Tensor) -> Tensor:
        allocation = self._allocation_of(tensor)
        if allocation is None:
            return torch.zeros((), dtype=torch.bool, device=tensor.device).expand(tensor.shape)
        return allocation.unwritten_in(tensor)

    def _report(self, site: CallSite, read: Read, *, is_hint: bool = False) -> None:
        if self.counts_repeat(site, is_hint=is_hint):
            return
        help = help_for(node_of(site), read.use)
        if site.library is not None:
            help = ["initialise or load every parameter and buffer after this"]
        also = related("read", f"{read_by(read.use.operation)}: {read.elements}", read.site)
        place = CallSite(site.code, site.lasti)
        self.found(place, LABEL, also=also, help=help, picture=read.elements.picture, is_hint=is_hint)


def _read_of(call: Call, tensor: Tensor, flags: Tensor, allocation: Allocation) -> Read:
    uneven_axes = [axis for axis in range(flags.dim()) if (flags.any(axis) != flags.all(axis)).any()]
    use = Use(
        plain_name(call.name),
        node_of(call.site),
        is_first_operand=tensor is call.receiver,
        is_parameter=isinstance(root_of(tensor), torch.nn.Parameter),
        is_partly_filled=allocation.is_partly_filled,
        is_ragged=len(uneven_axes) > 1,
    )
    return Read(use, call.site, Elements.of_mask(flags, ViewSpec(Region.of(flags.contiguous()), tensor.dtype)))


def _running_nodes() -> list[ast.AST | None]:
    """The expression that each running function is at, innermost first. PyTorch's own only pass results on."""
    files = ((frame, frame.f_code.co_filename) for frame in frames())
    others = (frame for frame, file in files if owners[file] != PASS_THROUGH and not file.startswith(TORCH_FOLDER))
    return [node_of(Instruction(frame.f_code, frame.f_lasti)) for frame in islice(others, _DEEPEST)]


def _went_to_a_kernel(allocation: Allocation) -> bool:
    if allocation.names is None or allocation.flags is not None:
        return False
    now = next((instruction for instruction in user_stack() if instruction.code is allocation.site.code), None)
    return was_given_to_native_code(allocation.site, allocation.names, now)


CHECKS = [UninitializedRead]
