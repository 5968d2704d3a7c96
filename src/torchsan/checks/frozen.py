"""`frozen()`, which makes writes to chosen tensors raise."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ContextDecorator
from typing import Any, NamedTuple

from torch import Tensor, UntypedStorage, nn

from torchsan.checks.elements import Elements
from torchsan.regions.overlap import contains, overlaps
from torchsan.regions.region import Region
from torchsan.source.sites import locate
from torchsan.trace import faults
from torchsan.trace.devices import SyncBudget, is_capturing
from torchsan.trace.events import Call
from torchsan.trace.listeners import Listener
from torchsan.trace.private import never_compiled, no_torch_function, unobserved, version_of
from torchsan.trace.scope import Scope
from torchsan.trace.sites import CallSite, here
from torchsan.trace.storage_records import (
    StorageRecord,
    ViewSpec,
    is_exposed,
    may_be_written_unseen,
    parts_of,
    record_of,
)
from torchsan.trace.writes import FLATTENING, Write
from torchsan.undo.copies import are_identical, fingerprint_of

_syncs = SyncBudget()


class _Frozen(NamedTuple):
    """One plain tensor that must not change, as it was when the block began."""

    name: str
    tensor: Tensor
    storage: UntypedStorage
    view_spec: ViewSpec
    fingerprint: Tensor
    """To notice at the end a write that could not be traced."""
    version: int

    def region_in(self, storage: UntypedStorage) -> Region | None:
        """Where it lies in this storage. `from_numpy` and DLPack make other storages over the same memory."""
        region = self.view_spec.region
        if storage is self.storage:
            return region
        shift = self.storage.data_ptr() - storage.data_ptr()
        if storage.device != self.storage.device or not -self.storage.nbytes() < shift < storage.nbytes():
            return None
        if shift % region.itemsize:
            first, end = region.span
            return Region(first + shift, (end - first,), (1,), 1)
        return region._replace(offset=region.offset + shift // region.itemsize)


class _Freezer(Listener):
    """The listener of one `frozen` block. It raises from its handlers, which stops the write."""

    def __init__(self, named: Iterable[tuple[str, Tensor]]) -> None:
        self._site = here()
        self._by_storage: dict[UntypedStorage, list[_Frozen]] = {}
        self._exposed: list[_Frozen] = []
        self._arrays: list[weakref.ref[Any]] = []
        with unobserved():
            for name, tensor in named:
                for part in parts_of(tensor):
                    if record_of(part) is not None:
                        self._add(name, part, fingerprint_of(part))

    def _add(self, name: str, tensor: Tensor, fingerprint: Tensor) -> None:
        storage, record = tensor.untyped_storage(), record_of(tensor)
        each = _Frozen(name, tensor, storage, ViewSpec.of(tensor), fingerprint, version_of(tensor))
        self._by_storage.setdefault(storage, []).append(each)
        if record is not None and is_exposed(record, storage):
            self._exposed.append(each)

    def before_any_write(self, write: Write) -> None:
        storage = write.target.untyped_storage()
        for each in (*self._by_storage.get(storage, ()), *self._exposed):
            region = each.region_in(storage)
            if write.only_reshapes and write.target is each.tensor and not _keeps_values(write):
                raise self._error(each, f"`{write.operation}` would change the shape of")
            if region is not None and _touches(write, region):
                elements = Elements.of_region(write.view_spec.region, each.view_spec._replace(region=region))
                where = f"{elements.subscript} of" if elements.subscript and not write.selection else "elements of"
                raise self._error(each, f"`{write.operation}` would overwrite {where}")

    def after_storage_swap(self, tensor: Tensor, left: StorageRecord) -> None:
        """It has the same values in other memory, which is now what must not change."""
        storage = left.storage()
        group = self._by_storage.get(storage, []) if storage is not None else []
        for each in [each for each in group if each.tensor is tensor]:
            for listed in group, self._exposed:
                listed[:] = [other for other in listed if other is not each]
            self._add(each.name, tensor, each.fingerprint)
        if storage is not None and not group:
            self._by_storage.pop(storage, None)

    def before_data_assignment(self, tensor: Tensor) -> None:
        for each in self._of(tensor):
            if each.tensor is tensor:
                raise self._error(each, "assigning to `.data` would replace")

    def after_export(self, call: Call) -> None:
        """NumPy's writes cannot be traced, but it can be told to refuse them."""
        tensor, alias = call.receiver, call.result
        for each in self._of(tensor):
            if not any(each is known for known in self._exposed):
                self._exposed.append(each)
            if hasattr(alias, "flags") and contains(each.view_spec.region, Region.of(tensor)) and alias.flags.writeable:
                call.result = alias = alias.view()  # only a view can be made writeable again
                alias.flags.writeable = False
                self._arrays.append(weakref.ref(alias))

    def _of(self, tensor: Tensor) -> list[_Frozen]:
        return self._by_storage.get(tensor.untyped_storage(), []) if record_of(tensor) else []

    def make_arrays_writeable(self) -> None:
        for reference in self._arrays:
            if (array := reference()) is not None:
                array.flags.writeable = True

    def require_unchanged(self) -> None:
        with unobserved():
            for each in (each for group in self._by_storage.values() for each in group):
                is_freed = each.tensor.untyped_storage().nbytes() < Region.of(each.tensor).span[1]
                is_compared = not is_freed and self._is_worth_comparing(each)
                if is_freed or (is_compared and not are_identical(fingerprint_of(each.tensor), each.fingerprint)):
                    raise self._error(each, "a write that could not be stopped, as through NumPy, has changed")

    def _is_worth_comparing(self, each: _Frozen) -> bool:
        """On a device that means waiting, so a block in a loop does it ever more seldom, unless there is a reason."""
        tensor, record = each.tensor, record_of(each.tensor)
        may_be_written = record is not None and may_be_written_unseen(record, each.storage)
        if may_be_written or version_of(tensor) != each.version:
            return not is_capturing(tensor.device)
        return _syncs.allows(tensor.device, (self._site.instruction, each.name))

    def _error(self, each: _Frozen, what: str) -> RuntimeError:
        text = f"{what} {each.name} ({each.view_spec}), which was frozen at {_place(self._site)}"
        return faults.mark_intended(RuntimeError(text))


def _keeps_values(write: Write) -> bool:
    """Whether the tensor will hold what it holds now, as after `flatten_parameters`."""
    source = write.args[1] if write.operation == "set_" and len(write.args) == 2 else None
    if isinstance(source, Tensor) and not is_capturing(source.device):
        with unobserved():
            return are_identical(source, write.target)
    return write.operation in ("detach_", FLATTENING)


def _touches(write: Write, region: Region) -> bool:
    if write.selection and is_capturing(write.target.device):
        return False  # which elements it picks is not known yet
    return write.touches(region, at_any_price=True) if region.offset >= 0 else _may_touch(write, region)


def _may_touch(write: Write, region: Region) -> bool:
    """For a region that begins before the written storage does."""
    own = write.view_spec.region
    shift = -region.offset * region.itemsize * own.itemsize
    moved = own._replace(offset=own.offset + shift // own.itemsize)
    return bool(write.count) and overlaps(moved, region._replace(offset=region.offset + shift // region.itemsize))


def _place(site: CallSite) -> str:
    location = locate(site.code, site.lasti)
    return f"{location.path}:{location.line}"


def _named(thing: object, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(thing, Tensor):
        yield name, thing
    elif isinstance(thing, nn.Module):
        for path, tensor in (*thing.named_parameters(), *thing.named_buffers()):
            yield f"`{type(thing).__name__}.{path}`", tensor
    elif isinstance(thing, Mapping | list | tuple):
        for key, each in thing.items() if isinstance(thing, Mapping) else enumerate(thing):
            yield from _named(each, f"item {key!r} of {name}")
    else:
        raise TypeError(
            f"frozen() takes tensors, modules and containers of them; {name} is of type {type(thing).__name__}"
        )


class frozen(ContextDecorator):
    """Make a write to these tensors' elements, through any alias, raise at the write and before the data changes.

        with torchsan.frozen(first, model):
            total = first
            total += second  # RuntimeError: `add_` would overwrite elements of argument 1 ...

    A module stands for its parameters and buffers. NumPy arrays taken inside the block are read-only; a write
    through an older one cannot be stopped, and raises when the block ends.
    """

    def __init__(self, *tensors_or_modules: object) -> None:
        self._things = tensors_or_modules
        self._open: list[tuple[_Freezer, Scope]] = []
        self._tensors()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), {"_things": self._things}  # as state, since a module may hold its own `frozen(self)`

    def _tensors(self) -> list[tuple[str, Tensor]]:
        with no_torch_function():
            return [each for at, thing in enumerate(self._things, 1) for each in _named(thing, f"argument {at}")]

    @never_compiled
    def __enter__(self) -> None:
        freezer, scope = _Freezer(self._tensors()), Scope()
        scope.open()
        freezer.subscribe()
        self._open.append((freezer, scope))

    @never_compiled
    def __exit__(self, kind: object, *_: object) -> None:
        freezer, scope = self._open.pop()
        freezer.unsubscribe()
        scope.close()
        freezer.make_arrays_writeable()
        if kind is None:
            freezer.require_unchanged()
