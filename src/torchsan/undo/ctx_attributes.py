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
from torchsan.undo.copies import are_identical
from torchsan.undo.journal import MISSED
from torchsan.undo.read_tracking import (
    Change,
    ReadTracker,
    can_restore,
    changed_elements,
    contained,
    is_disturbed,
    remember,
    stand_in_for,
)
from torchsan.undo.save import Save
from torchsan.undo.saving import cause_of, old_values

UNSAVED = "backward reads it from the Function's ctx, where autograd does not keep it"
_DEEPEST = 4

_keep_nothing: weakref.WeakSet[type] = weakref.WeakSet()
"""Functions whose last call left no tensor on its ctx. Their forward is not followed."""


class _Kept(NamedTuple):
    name: str
    save: Save
    is_buffer: bool
    """It came from outside and has no gradient, so another backward might leave a value in it."""


class ForwardReads(ReadTracker):
    def __init__(self, function: type, block: ProtectedBlock | None) -> None:
        super().__init__(protects=block is not None)
        self._function, self._block = function, block
        self._is_followed = function not in _keep_nothing and not functions.wraps_custom_operator(function)
        self._used: weakref.WeakSet[StorageRecord] = weakref.WeakSet()
        self._made: weakref.WeakSet[StorageRecord] = weakref.WeakSet()

    def start(self) -> None:
        if self._is_followed:
            super().start()

    @contained
    def called(self, reading: Reading) -> None:
        self._used.update(each.record for each in reading.reads)
        self._made.update(reading.results)

    @contained
    def guard(self, ctx: Any, args: tuple[Any, ...], result: Any) -> None:
        """Remember what forward has left on the ctx."""
        found = list(_tensors_on(ctx))
        if not found:
            _keep_nothing.add(self._function)
            return
        _keep_nothing.discard(self._function)
        inputs = [each for each in tensors_in(args) if each.requires_grad or not self._is_followed]
        used = {*self._used, *map(record_of, (*inputs, *tensors_in(result)))} - {None}
        found = [(name, tensor) for name, tensor in found if record_of(tensor) in used and not tensor.is_inference()]
        own = {*self._made, *map(record_of, tensors_in(result))}
        own |= {record_of(each) for each in tensors_in(args) if each.requires_grad}
        if kept := [_Kept(name, remember(each, self._block), record_of(each) not in own) for name, each in found]:
            dirty = [*map(existing_record, tensors_in(ctx.dirty_tensors))]
            for _, save, _ in kept:
                save.operation = self._function.__name__
                save.version += dirty.count(save.record)
            functions.wrap_backward(ctx, _Backward(kept, protects=self.protects).run)
        reads.keeping([tensor for _, tensor in found])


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
    def __init__(self, kept: list[_Kept], *, protects: bool) -> None:
        self._kept, self.protects = kept, protects
        self._made_in = backward_id()
        """Checkpointing runs forward inside a backward pass."""

    @uncompiled_wrapper
    def run(self, ctx: Any, backward: Callable[[], Any]) -> Any:
        tracker = _BackwardReads(protects=self.protects)
        self._find_disturbed(ctx, tracker)
        if not tracker.disturbed:
            return backward()
        with tracker:
            gradients = backward()
            _report_returned(gradients)
        return gradients

    @never_compiled
    @contained
    def _find_disturbed(self, ctx: Any, tracker: _BackwardReads) -> None:
        kept = self._kept
        if not functions.keeps_graph():  # the ctx lives on, and an optimizer's step need not keep the old weights
            self._kept = []
        with unobserved():
            now = dict(_tensors_on(ctx))
            for name, save, is_buffer in kept:
                tensor = now.get(name)
                if tensor is None or save.holder() is not tensor or (record := record_of(tensor)) is None:
                    continue  # the program has put another there, on purpose
                is_missed = version_of(tensor) > save.version and record.writes == save.writes_before
                if save.block and save.journal and is_missed and save.view_spec.region == Region.of(tensor):
                    save.lost = MISSED
                if is_disturbed(save) and not self._was_written_by_backward(save):
                    tracker.disturbed.setdefault(record, []).append(_Disturbed(name, save, tensor))
                    if is_buffer and save.block and not save.block.is_open and cause_of(save) is None:
                        tracker.not_restored.add(record)  # after the block, nothing tells whether a backward wrote it

    def _was_written_by_backward(self, save: Save) -> bool:
        cause = cause_of(save)
        return cause is not None and cause.backward not in (-1, self._made_in)


@never_compiled
def _report_returned(gradients: Any) -> None:
    reads.report(Call("return", (gradients,), {}, here()))


@dataclasses.dataclass(slots=True)
class _Disturbed:
    name: str
    save: Save
    tensor: Tensor
    changed: Tensor | None = None
    is_compared: bool = False

    def compare(self) -> None:
        """Once, before backward itself can write to it."""
        if not self.is_compared:
            tensor, save = self.tensor, self.save
            with unobserved():
                is_reshaped = existing_record(tensor) is save.record and Region.of(tensor) != save.region
                storage = tensor.untyped_storage()
                if is_reshaped and save.region.span[1] <= storage.nbytes():
                    self.tensor = save.view_spec.on(bytes_of(storage))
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
    copy, once = storage.as_strided(own.shape, own.strides, own.offset), _without_repeats(own)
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
        with old_values(save) as values:
            moved(save.view_spec)[_without_repeats(save.region)] = values[_without_repeats(save.region)]
    return moved(view_spec)


def _without_repeats(region: Region) -> tuple[slice, ...]:
    """An index that takes the expanded dimensions once."""
    return tuple(slice(None) if stride else slice(1) for stride in region.strides)


class _BackwardReads(ReadTracker):
    def __init__(self, *, protects: bool) -> None:
        super().__init__(protects=protects)
        self.disturbed: dict[StorageRecord, list[_Disturbed]] = {}
        self.not_restored: set[StorageRecord] = set()
        """The storages whose new values may be meant. A call that reads one is refused."""

    def stand_in(self, operand: Operand, reading: Reading) -> Tensor | None:
        tensor, record, _ = operand
        saves = [each.save for each in self.disturbed.get(record, ())]
        if (
            not saves
            or record in self.not_restored
            or not all(can_restore(each) and each.record is record for each in saves)
        ):
            return None
        with unobserved():
            values = _old_values_of(tensor, saves)
            if values is None or (tensor.is_cpu and are_identical(values, tensor)):
                return None
        return stand_in_for(tensor, saves, values)

    @contained
    def calling(self, reading: Reading) -> None:
        self.not_restored.update(each.record for each in reading.targets)
        for _, record, _ in (*reading.operands, *reading.targets):
            for each in self.disturbed.get(record, ()):
                each.compare()

    @contained
    def called(self, reading: Reading) -> None:
        for tensor, record, _ in reading.reads:
            for each in self.disturbed.get(record, ()):
                each.compare()
                with unobserved():
                    flags = each.changes_in(tensor)
                    is_used = None if flags is None else reading.picked(tensor, flags).any()
                    if is_used is None or (tensor.is_cpu and not is_used):
                        continue
                changed = each.changed
                if tensor.is_cpu:  # one finding is enough
                    each.changed = None
                Change(each.save, is_used, changed).object_to(each.name, each.save.lost or UNSAVED)
        if reading.targets and reading.overwrites:
            index = reading.call.args[1] if reading.call.name == "__setitem__" else ...
            for tensor, record, _ in reading.targets:
                for each in self.disturbed.get(record, ()):
                    with unobserved():
                        each.forget(tensor, index)
