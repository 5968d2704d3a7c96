"""The tensors that a custom Function keeps as `ctx.x`, where autograd neither sees nor checks them.

A change to one counts if forward used the tensor, and backward then reads an element that has changed. What forward
only passes along, such as a factor that a schedule sets later, is shared on purpose. So is what a backward writes.
Under `protect`, the calls of backward get the old values, unless it has written to that storage itself.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from torch import Tensor, nn

from torchsan.regions.region import Region
from torchsan.trace import functions, reads
from torchsan.trace.events import Call, tensors_in
from torchsan.trace.private import backward_id, never_compiled, uncompiled_wrapper, unobserved, version_of
from torchsan.trace.reads import Operand, Reading
from torchsan.trace.sites import here
from torchsan.trace.storage_records import StorageRecord, ViewSpec, bytes_of, existing_record, record_of
from torchsan.undo.blocks import ProtectedBlock
from torchsan.undo.copies import are_identical, without_repeats
from torchsan.undo.journal import MISSED
from torchsan.undo.read_tracking import Change, ReadTracker, changed_elements, contained, remember, stand_in_for
from torchsan.undo.save import ProtectedSave, Save

UNSAVED = "backward reads it from the Function's ctx, where autograd does not keep it"
_DEEPEST = 4

_keep_nothing: weakref.WeakSet[type] = weakref.WeakSet()
"""Functions whose last call left no tensor on its ctx. Their forward is not tracked."""


class _Attribute(NamedTuple):
    """A tensor that forward has left on the ctx, with the expression that gives it."""

    name: str
    save: Save
    is_buffer: bool
    """It came from outside and has no gradient, so another backward might leave a value in it."""


class ForwardReads(ReadTracker):
    """Tracks the forward of a custom Function, to learn which of the tensors on its ctx it has used."""

    def __init__(self, function: type, block: ProtectedBlock | None) -> None:
        super().__init__(protects=block is not None)
        self._function, self._block = function, block
        self.is_needed = function not in _keep_nothing and not functions.wraps_custom_operator(function)
        self._used: weakref.WeakSet[StorageRecord] = weakref.WeakSet()
        self._made: weakref.WeakSet[StorageRecord] = weakref.WeakSet()

    @contained
    def after_call(self, reading: Reading) -> None:
        self._used.update(each.record for each in reading.reads)
        self._made.update(reading.results)

    @contained
    def save_attributes(self, ctx: Any, args: tuple[Any, ...], result: Any) -> None:
        """Make a save of each tensor that forward has used and left on the ctx, and wrap backward to check them."""
        found = list(_tensors_on(ctx))
        if not found:
            _keep_nothing.add(self._function)
            return
        _keep_nothing.discard(self._function)
        inputs = [each for each in tensors_in(args) if each.requires_grad or not self.is_needed]
        used = {*self._used, *map(record_of, (*inputs, *tensors_in(result)))} - {None}
        found = [(name, tensor) for name, tensor in found if record_of(tensor) in used and not tensor.is_inference()]
        own = {*self._made, *map(record_of, tensors_in(result))}
        own |= {record_of(each) for each in tensors_in(args) if each.requires_grad}
        if kept := [_Attribute(name, remember(each, self._block), record_of(each) not in own) for name, each in found]:
            dirty = [*map(existing_record, tensors_in(ctx.dirty_tensors))]
            for _, save, _ in kept:
                save.assign_to_function(self._function.__name__, dirty.count(save.record))
            functions.wrap_backward(ctx, _Backward(kept, protects=self.protects).run)
        reads.report_unhooked_saves([tensor for _, tensor in found])


def _tensors_on(ctx: Any) -> Iterator[tuple[str, Tensor]]:
    for name, value in list(vars(ctx).items()):
        if name != "run_function":  # a checkpoint's, which is followed when it runs
            yield from _tensors_in(value, f"ctx.{name}", _DEEPEST)


def _tensors_in(value: Any, name: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    """Each with the expression that gives it."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, nn.Module):
        for path, module in value.named_modules(prefix=name):
            own = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False), *vars(module).items())
            for key, each in own:
                if isinstance(each, Tensor) and key != "num_batches_tracked":  # which only weights the statistics
                    yield f"{path}.{key}", each
    elif depth and isinstance(value, list | tuple | dict):
        for key, each in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if not isinstance(each, int | float | str):
                yield from _tensors_in(each, f"{name}[{key!r}]", depth - 1)
    elif depth and (isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(type(value))):
        slots = {key: getattr(value, key, None) for key in getattr(value, "__dataclass_fields__", ())}
        for key, each in list(getattr(value, "__dict__", slots).items()):
            yield from _tensors_in(each, f"{name}.{key}", depth - 1)


class _Backward:
    """Wraps the backward of one ctx. It tracks that backward's reads only if an attribute may have changed."""

    def __init__(self, kept: list[_Attribute], *, protects: bool) -> None:
        self._kept, self.protects = kept, protects
        self._made_in = backward_id()
        """Checkpointing runs forward inside a backward pass."""

    @uncompiled_wrapper
    def run(self, ctx: Any, backward: Callable[[], Any]) -> Any:
        tracker = _BackwardReads(protects=self.protects)
        self._find_changed(ctx, tracker)
        if not tracker.attributes:
            return backward()
        tracker.start()
        try:
            gradients = backward()
            _report_returned(gradients)
        finally:
            tracker.stop()
        return gradients

    @never_compiled
    @contained
    def _find_changed(self, ctx: Any, tracker: _BackwardReads) -> None:
        kept = self._kept
        if not functions.keeps_graph():  # the ctx lives on, and an optimizer's step need not keep the old weights
            self._kept = []
        with unobserved():
            now = dict(_tensors_on(ctx))
            for name, save, is_buffer in kept:
                tensor = now.get(name)
                if tensor is None or save.program_tensor() is not tensor or (record := record_of(tensor)) is None:
                    continue  # the program has put another there, on purpose
                is_missed = version_of(tensor) > save.version and record.writes == save.writes_before
                if save.is_protected and save.history and is_missed and save.view_spec.region == Region.of(tensor):
                    save.mark_lost(MISSED)
                if save.may_have_changed() and not self._was_written_by_backward(save):
                    tracker.attributes.setdefault(record, []).append(_ChangedAttribute(name, save, tensor))
                    if (
                        is_buffer
                        and isinstance(save, ProtectedSave)
                        and not save.block.is_open
                        and not save.first_write()
                    ):
                        tracker.not_restored.add(record)  # after the block, nothing tells whether a backward wrote it

    def _was_written_by_backward(self, save: Save) -> bool:
        return (cause := save.first_write()) is not None and cause.backward not in (-1, self._made_in)


@never_compiled
def _report_returned(gradients: Any) -> None:
    reads.report(Call("return", (gradients,), {}, here()))


@dataclasses.dataclass(slots=True)
class _ChangedAttribute:
    """A tensor on the ctx that may have changed since forward. `changed` flags the elements that did."""

    name: str
    save: Save
    tensor: Tensor
    changed: Tensor | None = None
    is_compared: bool = False

    def compare(self) -> None:
        """Find the changed elements. This is done once, before backward itself can write to the tensor."""
        if not self.is_compared:
            tensor, save = self.tensor, self.save
            with unobserved():
                is_reshaped = existing_record(tensor) is save.record and Region.of(tensor) != save.region
                if is_reshaped and save.region.span[1] <= tensor.untyped_storage().nbytes():
                    self.tensor = save.view_spec.on(bytes_of(tensor.untyped_storage()))
            self.changed, self.is_compared = changed_elements(save, self.tensor), True

    def changes_in(self, view: Tensor) -> Tensor | None:
        """Which elements of a view of the same storage have changed."""
        own, region = Region.of(self.tensor), Region.of(view)
        if self.changed is None or own == region:
            return self.changed
        if own.itemsize != region.itemsize:
            return self.changed.any().expand(view.shape)
        return _in_one_storage(self.changed, own, region)[1]

    def forget(self, view: Tensor, index: Any) -> None:
        """Backward has overwritten `view[index]`, as scratch space. The other elements still count."""
        own, region = Region.of(self.tensor), Region.of(view)
        if self.changed is not None and own.itemsize == region.itemsize:
            self.changed, flags = _in_one_storage(self.changed, own, region)
            flags[index] = False


def _in_one_storage(flags: Tensor, own: Region, other: Region) -> tuple[Tensor, Tensor]:
    """A copy of the flags of one region's elements, and a view of it with those of another region."""
    storage = flags.new_zeros(max(own.span[1], other.span[1]) // own.itemsize)
    copy, once = storage.as_strided(own.shape, own.strides, own.offset), without_repeats(own)
    copy[once] = flags[once]
    return copy, storage.as_strided(other.shape, other.strides, other.offset)


def _old_values_of(view: Tensor, saves: list[Save]) -> Tensor | None:
    """A view of the saved storage, with each saved element as it was. None if the storage has been freed."""
    data, view_spec = bytes_of(view.untyped_storage()), ViewSpec.of(view)
    spans = [each.region.span for each in (view_spec, *(save.view_spec for save in saves))]
    first, end = min(span[0] for span in spans) // 16 * 16, max(span[1] for span in spans)  # aligned for any type
    if end > len(data):
        return None
    copy = data[first:end].clone()

    def moved(view_spec: ViewSpec) -> Tensor:
        offset = view_spec.region.offset - first // view_spec.region.itemsize
        return view_spec._replace(region=view_spec.region._replace(offset=offset)).on(copy)

    for save in saves:
        with save.old_values() as values:
            moved(save.view_spec)[without_repeats(save.region)] = values[without_repeats(save.region)]
    return moved(view_spec)


class _BackwardReads(ReadTracker):
    """Tracks a custom backward, and restores, refuses or reports each read of a changed attribute."""

    def __init__(self, *, protects: bool) -> None:
        super().__init__(protects=protects)
        self.attributes: dict[StorageRecord, list[_ChangedAttribute]] = {}
        """Those that may have changed, by storage."""
        self.not_restored: set[StorageRecord] = set()
        """The storages whose new values may be meant. A call that reads one is refused."""

    def stand_in(self, operand: Operand, reading: Reading) -> Tensor | None:
        tensor, record, _ = operand
        saves = [each.save for each in self.attributes.get(record, ())]
        can_restore = all(each.is_protected and each.may_differ() and each.record is record for each in saves)
        if not saves or record in self.not_restored or not can_restore:
            return None
        with unobserved():
            values = _old_values_of(tensor, saves)
            if values is None or (tensor.is_cpu and are_identical(values, tensor)):
                return None
        return stand_in_for(tensor, saves, values)

    @contained
    def before_call(self, reading: Reading) -> None:
        self.not_restored.update(each.record for each in reading.targets)
        for _, record, _ in (*reading.operands, *reading.targets):
            for each in self.attributes.get(record, ()):
                each.compare()

    @contained
    def after_call(self, reading: Reading) -> None:
        for tensor, record, _ in reading.reads:
            for each in self.attributes.get(record, ()):
                each.compare()
                with unobserved():
                    flags = each.changes_in(tensor)
                    is_used = None if flags is None else reading.picked(tensor, flags).any()
                    if is_used is None or (tensor.is_cpu and not is_used):
                        continue
                changed = each.changed
                if tensor.is_cpu:  # one finding is enough
                    each.changed = None
                Change(each.save, is_used, changed).refuse_or_report(each.name, each.save.why_lost or UNSAVED)
        if reading.targets and reading.overwrites:
            index = reading.call.args[1] if reading.call.name == "__setitem__" else ...
            for tensor, record, _ in reading.targets:
                for each in self.attributes.get(record, ()):
                    with unobserved():
                        each.forget(tensor, index)
