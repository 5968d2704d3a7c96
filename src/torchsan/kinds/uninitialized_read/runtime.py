"""Arithmetic reads elements that were never written."""

from __future__ import annotations

import ast
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.calls import only_makes_a_view, only_takes_the_shape
from torchsan.checks.elements import Elements
from torchsan.kinds.uninitialized_read import KIND, uninitialized_state
from torchsan.kinds.uninitialized_read.native_calls import was_given_to_native_code
from torchsan.operators import plain_name
from torchsan.regions.region import Region
from torchsan.syntax.help import offer, quote
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.purposes import is_run_for_shapes
from torchsan.syntax.running import node_of
from torchsan.trace import nodes, torch_frames
from torchsan.trace.devices import SyncBudget, is_capturing
from torchsan.trace.events import Backward, Call, thread
from torchsan.trace.private import unobserved
from torchsan.trace.sites import CallSite, Instruction, frames, user_stack
from torchsan.trace.storage_records import StorageRecord, ViewSpec, bytes_of, existing_record, is_exposed, record_of
from torchsan.trace.writes import Write

_LARGEST = 2**26
_SAMPLE = 2**14
_LONGEST_WARM_UP = 12
"""How many backward passes may come before a CUDA graph is captured. DDP needs 11."""
_HANDING_OUT = frozenset({"data_ptr", "untyped_storage", "storage", "numpy", "__array__", "__dlpack__"})
_RESIZING = frozenset({"resize_", "resize_as_"})


class _Read(NamedTuple):
    operation: str
    site: CallSite
    elements: Elements


@dataclass(slots=True)
class _Blank:
    """A storage that is not yet written everywhere."""

    site: CallSite
    size: int
    itemsize: int
    sample: Tensor
    """Some of the garbage. If that changes unheard, foreign code is filling the tensor."""
    unwritten: Tensor | None = None
    """One flag for each element. None while all are."""
    tally: int = 0
    read: _Read | None = None
    """Set where the garbage is what arithmetic made of other garbage. It counts unless it is masked or left out."""
    kept_by: int = 0
    """The identity of the running call, if that computes in place and so leaves the garbage where it is."""
    names: dict[str, Any] | None = None
    """On a device, the globals of the function that made it."""
    origin: weakref.ref[StorageRecord] | None = None
    """On a CUDA device, the memory that the garbage comes from."""

    def garbage_in(self, tensor: Tensor) -> Tensor:
        if self.unwritten is None:
            return torch.ones((), dtype=torch.bool, device=tensor.device).expand(tensor.shape)
        return self.unwritten.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class _Held(NamedTuple):
    """A read that may be the warm-up of a CUDA graph, whose input is filled only before each replay."""

    site: CallSite
    read: _Read
    origin: weakref.ref[StorageRecord]
    backward_passes: int


def _sampled(per_element: Tensor) -> Tensor:
    return per_element[:: max(len(per_element) // _SAMPLE, 1)]


def _sample_of(tensor: Tensor) -> Tensor:
    return _sampled(bytes_of(tensor.untyped_storage()).view(-1, tensor.element_size()))


class Uninitialized(Check):
    kind = KIND
    before_call_names = _RESIZING
    after_call_names = _RESIZING | {"empty", "empty_like", "empty_strided", "new_empty", "new", "Tensor"}

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._filled_elsewhere: set[Instruction] = set()
        self._size_before = 0
        self._syncs = SyncBudget()
        self._held: list[_Held] = []

    def before_call(self, call: Call) -> None:
        tensor = call.receiver
        has_memory = record_of(tensor) is not None
        self._size_before = tensor.untyped_storage().nbytes() // tensor.element_size() if has_memory else 0

    def after_call(self, call: Call) -> None:
        site, tensor = call.site, call.result
        if self._held:
            self._release()
        if call.name in ("Tensor", "new"):
            sizes = call.args[call.name == "new" :]
            if not sizes or not all(isinstance(each, int | torch.Size) for each in sizes):
                return
        is_asked_for = site.is_direct or torch_frames.is_in_to_empty(site)
        if not is_asked_for or site.instruction in self._filled_elsewhere or "out" in call.kwargs:
            return
        if call.name not in _RESIZING:
            self._track(tensor, site)
        elif tensor.numel() > self._size_before and (blank := self._track(tensor, site)):
            with unobserved():
                blank.unwritten = torch.arange(blank.size, device=tensor.device) >= self._size_before

    def _track(self, tensor: Tensor, site: CallSite) -> _Blank | None:
        record = record_of(tensor)
        size = tensor.untyped_storage().nbytes() // tensor.element_size() if record else 0
        if record is None or size > _LARGEST or self in record.write_listeners or is_capturing(tensor.device):
            return None
        with unobserved():
            blank = record.write_listeners[self] = _Blank(site, size, tensor.element_size(), _sample_of(tensor).clone())
        if not tensor.is_cpu:
            blank.names = next((frame.f_globals for frame in frames() if frame.f_code is site.code), None)
            blank.origin = weakref.ref(record) if tensor.is_cuda else None
        self.subscribe_to_reads(record)
        return blank

    def _forget(self, record: StorageRecord) -> None:
        record.write_listeners.pop(self, None)
        if not any(each.origin() is record for each in self._held):
            self.unsubscribe_from_reads(record)

    def before_write(self, write: Write) -> None:
        blank: _Blank = write.record.write_listeners[self]
        kept_by, blank.kept_by = blank.kept_by, 0
        if kept_by == id(thread.call):
            return
        region = write.view_spec.region
        is_whole = write.selection is None and region.numel >= blank.size and region.is_dense
        is_strange = region.itemsize != blank.itemsize or region.span[1] > blank.size * blank.itemsize
        device, selection = write.target.device, write.selection
        must_wait = selection is not None and selection.needs_sync and not self._syncs.allows(device, write.site)
        if is_whole or is_strange or must_wait or is_capturing(device) or not self.is_active:
            self._forget(write.record)
            return
        with unobserved():
            if blank.unwritten is None:
                blank.unwritten = torch.ones(blank.size, dtype=torch.bool, device=device)
            flags = blank.unwritten.as_strided(region.shape, region.strides, region.offset)
            if selection:
                selection.put(flags, torch.zeros_like(selection.of(flags)))
            else:
                flags.fill_(False)
            blank.tally += write.count
            if blank.tally >= blank.size:  # looking at every write would make filling row by row quadratic
                blank.tally = 0
                if self._syncs.allows(device, write.site) and not blank.unwritten.any():
                    self._forget(write.record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        blank: _Blank | None = record.write_listeners.get(self)
        if self._held and is_capturing(tensor.device):
            self._filled_elsewhere.update(each.site.instruction for each in self._held if each.origin() is record)
        if blank is None or only_makes_a_view(call, record) or only_takes_the_shape(call):
            return
        storage = tensor.untyped_storage()
        is_strange = tensor.element_size() != blank.itemsize or storage.nbytes() != blank.size * blank.itemsize
        if is_strange or (blank.read is None and (call.name in _HANDING_OUT or is_exposed(record, storage))):
            self._forget(record)
            return
        with unobserved():
            if call.name in uninitialized_state.MOVES and call.target is None:
                if self._syncs.allows(tensor.device, call.site) and not self._is_filled_elsewhere(tensor, blank):
                    self._pass_on(uninitialized_state.moved(call, self._garbage_in), call.result, blank, blank.read)
                return
            if not (blank.read or uninitialized_state.may_use(call)) or not self._syncs.allows(
                tensor.device, call.site
            ):
                return
            flags = uninitialized_state.used(call, tensor, self._garbage_in)
            if flags is None and blank.read and call.target is None and call.name != "__setitem__":
                flags = blank.garbage_in(tensor)
            if flags is None or not flags.any():
                return
            if call.target is tensor or not any(is_run_for_shapes(node_of(each)) for each in user_stack()[:4]):
                self._meet(call, tensor, record, flags)

    def _meet(self, call: Call, tensor: Tensor, record: StorageRecord, flags: Tensor) -> None:
        blank: _Blank = record.write_listeners[self]
        if self._is_filled_elsewhere(tensor, blank):
            self._forget(record)
            return
        read = blank.read or _Read(
            plain_name(call.name),
            call.site,
            Elements.of_mask(flags, ViewSpec(Region.of(flags.contiguous()), tensor.dtype)),
        )
        spread = uninitialized_state.computed(call, self._garbage_in) if call.target is None or blank.read else None
        if spread is not None and not spread.all():
            if call.target is None:
                self._pass_on(spread, call.result, blank, read)
                return
            if call.target is tensor:
                blank.kept_by = id(call)
                return
        if blank.origin is not None and len(self._held) < _LONGEST_WARM_UP**2:
            self._held.append(_Held(blank.site, read, blank.origin, nodes.backward_passes))
        else:
            self._report(blank.site, read)
        self._forget(record)

    def _release(self, *, everything: bool = False) -> None:
        """Report the held reads that no capture has followed, and that none can follow any more."""
        held, self._held = self._held, []
        for each in held:
            origin = each.origin()
            if everything or origin is None or nodes.backward_passes > each.backward_passes + _LONGEST_WARM_UP:
                if origin is not None and self not in origin.write_listeners:
                    self.unsubscribe_from_reads(origin)
                if each.site.instruction not in self._filled_elsewhere:
                    self._report(each.site, each.read)
            else:
                self._held.append(each)

    def before_backward(self, backward: Backward) -> None:
        self._release()

    def flush(self, *, is_final: bool) -> None:
        self._release(everything=True)

    def _is_filled_elsewhere(self, tensor: Tensor, blank: _Blank) -> bool:
        if blank.read is None:
            changed = (_sample_of(tensor) != blank.sample).any(1)
            has_changed = (changed if blank.unwritten is None else changed & _sampled(blank.unwritten)).any()
            if has_changed or _went_to_a_kernel(blank):
                self._filled_elsewhere.add(blank.site.instruction)
        return blank.site.instruction in self._filled_elsewhere

    def _pass_on(self, flags: Tensor | None, result: object, source: _Blank, read: _Read | None) -> None:
        """What is made of garbage is garbage."""
        if flags is None or not isinstance(result, Tensor) or flags.shape != result.shape or not flags.any():
            return
        if 0 not in result.stride() and (blank := self._track(result, source.site)):
            blank.read, blank.unwritten = read, torch.zeros(blank.size, dtype=torch.bool, device=result.device)
            blank.origin = source.origin
            blank.garbage_in(result).copy_(flags)

    def _garbage_in(self, tensor: Tensor) -> Tensor:
        record = existing_record(tensor)
        blank: _Blank | None = record.write_listeners.get(self) if record else None
        if blank is None or blank.size * blank.itemsize != tensor.untyped_storage().nbytes():
            blank = None
        if blank is None or blank.itemsize != tensor.element_size():
            return torch.zeros((), dtype=torch.bool, device=tensor.device).expand(tensor.shape)
        return blank.garbage_in(tensor)

    def _report(self, site: CallSite, read: _Read) -> None:
        if self.counts_repeat(site):
            return
        if site.library is not None:
            first = "initialise or load every parameter and buffer after this"
        else:
            first = offer("start from known values, such as zeros", _zeros(site))
        is_partly_filled = read.elements.amount != read.elements.whole.region.numel
        self.found(
            CallSite(site.code, site.lasti),
            "its elements get no value here",
            message="this tensor holds whatever was in memory, and is used before it is filled",
            also=related("read", f"{read.operation} reads what was never written: {read.elements}", read.site),
            help=[first] + ["or read only the part that is filled"] * is_partly_filled,
            picture=read.elements.picture,
        )


def _went_to_a_kernel(blank: _Blank) -> bool:
    if blank.names is None or blank.unwritten is not None:
        return False
    now = next((instruction for instruction in user_stack() if instruction.code is blank.site.code), None)
    return was_given_to_native_code(blank.site, blank.names, now)


def _zeros(site: CallSite) -> str | None:
    node = node_of(site)
    name = callee_of(node) or ""
    if not isinstance(node, ast.Call):
        return None
    arguments = ", ".join(quote(each) for each in (*node.args, *node.keywords))
    if name in ("Tensor", "FloatTensor") and "cuda" not in quote(node.func):
        return f"torch.zeros({arguments})"
    if name in ("empty", "empty_like", "new_empty"):
        return f"{quote(node.func).removesuffix(name)}{name.replace('empty', 'zeros')}({arguments})"
    return f"{quote(node)}.zero_()" if name == "new" or name.endswith("Tensor") else None


CHECKS = [Uninitialized]
