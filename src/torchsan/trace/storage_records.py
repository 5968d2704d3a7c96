"""What is known about one storage. The record is an attribute of the storage, so it lives exactly as long."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from torchsan.regions.region import Region
from torchsan.trace.bus import StorageScope, Subscriber, subscribers
from torchsan.trace.events import tensors_in
from torchsan.trace.introspection import negated, root_of
from torchsan.trace.sites import CallSite
from torchsan.trace.store_log import StoreLog

RECORD = "_torchsan"
_IS_PYTORCHS = "_torchsan_is_pytorchs"
NUMPY, OTHER_LIBRARY, OTHER_PROCESS = "NumPy", "another library", "another process"
_storage_address = torch._C.StorageBase.data_ptr  # type: ignore[attr-defined]


class StorageRecord(StorageScope):
    """What torchsan knows about one storage, whichever tensors view it, and who has subscribed to it."""

    writes = 0
    """How many writes have been seen."""
    exported_at: CallSite | None = None
    """Where another library got it, by NumPy's, DLPack's or CUDA's array interface."""
    exported_to = NUMPY
    shared_at: CallSite | None = None
    """Where it became shared memory, or was sent to another process."""
    pointer_taken_at: CallSite | None = None
    """Where `data_ptr()` last gave its address to code that may write through it."""
    has_kept_pointer = False
    """Whether such code may also write after a later save."""
    store_log: StoreLog | None = None
    """A write listener may set this. While it is the only one, a quiet site's stores go here and are not traced."""
    has_former_saves = False
    """Whether a save has left its guard's care, as after a write to it. Backward may yet ask for that save."""
    is_restored = False
    """Whether `protect` has made it, to hold values as they were saved."""
    shares_version_with: weakref.WeakSet[StorageRecord] | None = None
    """Storages, this one among them, that a tensor has moved between. It took its version counter along."""

    def __init__(self, storage: UntypedStorage) -> None:
        self._storage = weakref.ref(storage)
        self.write_listeners = {}
        self.listener_state: dict[Subscriber, Any] = {}
        """State that listeners keep on this storage, without being told of writes."""
        if _listed is not None:
            _listed.add(weakref.ref(self, _listed.discard))

    def storage(self) -> UntypedStorage | None:
        storage = self._storage()
        if hasattr(storage, "_fix_weakref"):  # else, in older releases, the object would not keep its memory alive
            storage._fix_weakref()  # type: ignore[union-attr]
        return storage

    def is_storage_held(self) -> bool:
        """Whether the program has the storage object, through which it can write without any tensor."""
        return self._storage_references() > _idle_references()

    def _storage_references(self) -> int:
        return sys.getrefcount(self.storage())


_listed: set[weakref.ref[StorageRecord]] | None = None


@contextmanager
def listing_records() -> Iterator[None]:
    """Keep a list of the live records that are made inside, for `listed_records`."""
    global _listed
    _listed = set()
    try:
        yield
    finally:
        _listed = None


def listed_records() -> list[StorageRecord]:
    return [record for reference in list(_listed or ()) if (record := reference()) is not None]


def drop_former_listeners() -> None:
    """While nothing is subscribed. Or else a weight would keep the checks of every session that it has outlived."""
    for record in listed_records() if not subscribers else ():
        record.write_listeners.clear()
        record.listener_state.clear()
        record.read_listeners, record.store_log = (), None
        record.eager_readers = record.call_listeners = frozenset()


@cache
def _idle_references() -> int:
    tensor = torch.empty(1, device="cpu")
    record = StorageRecord(tensor.untyped_storage())
    return record._storage_references()


def link_versions(old: StorageRecord | None, new: StorageRecord | None) -> None:
    """Note that a tensor has moved from one storage to the other, and has taken its version counter along."""
    if old is not None and new is not None and old is not new:
        smaller, larger = sorted((each.shares_version_with or weakref.WeakSet([each]) for each in (old, new)), key=len)
        for record in (*smaller, old, new):
            larger.add(record)
            record.shares_version_with = larger


def existing_record(tensor: Tensor) -> StorageRecord | None:
    """The record of a tensor's storage, if anyone has asked for one yet."""
    try:
        return tensor.untyped_storage().__dict__.get(RECORD)
    except RuntimeError:  # sparse tensors and functorch's wrappers have none
        return None


def record_of(tensor: Tensor) -> StorageRecord | None:
    """The record of a tensor's storage. None unless the tensor is plain strided data."""
    if not is_strided(tensor):
        return None
    try:
        storage = tensor.untyped_storage()
        record: StorageRecord | None = storage.__dict__.get(RECORD)
        if record is None and _storage_address(storage):
            record = storage.__dict__.setdefault(RECORD, StorageRecord(storage))  # another thread may be here too
    except RuntimeError:
        return None
    return record


def record_of_storage(storage: UntypedStorage) -> StorageRecord | None:
    return storage.__dict__.get(RECORD)


def is_strided(tensor: Tensor) -> bool:
    """False where shape and strides do not say what the tensor's storage holds."""
    return not (tensor._python_dispatch or tensor.is_nested or tensor.is_quantized)  # type: ignore[attr-defined]


def is_exposed(record: StorageRecord, storage: UntypedStorage) -> bool:
    """Whether something other than PyTorch can write to it: NumPy, CuPy, a mapped file, another process."""
    if record.exported_at or record.has_kept_pointer or record.shared_at:
        return True
    return not storage.resizable() and _IS_PYTORCHS not in storage.__dict__


def may_be_written_unseen(record: StorageRecord, storage: UntypedStorage) -> bool:
    """Whether it is exposed, or its address was ever taken. Then no count of writes proves it unchanged."""
    return record.pointer_taken_at is not None or is_exposed(record, storage)


def mark_as_pytorchs(storage: UntypedStorage) -> None:
    """Say that nothing else can write to this storage, although it cannot be resized."""
    storage.__dict__[_IS_PYTORCHS] = True


def is_weight(tensor: Tensor) -> bool:
    """Whether it is a parameter or a trainable leaf, or a view of one."""
    root = root_of(tensor)
    return isinstance(root, torch.nn.Parameter) or (root.is_leaf and root.requires_grad)


def parts_of(tensor: Tensor) -> list[Tensor]:
    """The plain tensors that hold the data of a sparse, nested, quantized or wrapping one."""
    if tensor._python_dispatch:  # type: ignore[attr-defined]
        names = {*vars(tensor), *(name for kind in type(tensor).__mro__ for name in vars(kind).get("__slots__", ()))}
        inner = tensors_in([getattr(tensor, name, None) for name in sorted(names)])
        return [part for each in inner if each is not tensor for part in parts_of(each)]
    if parts := sparse_parts_of(tensor):
        return parts
    if tensor.is_nested or tensor.is_quantized:
        return [bytes_of(tensor.untyped_storage())]
    return [tensor] if is_strided(tensor) else []


def sparse_parts_of(tensor: Tensor) -> list[Tensor]:
    """The values and indices of a sparse tensor; nothing for any other."""
    if tensor.is_sparse:
        return [tensor._values(), tensor._indices()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.detach().values(), tensor.crow_indices(), tensor.col_indices()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.detach().values(), tensor.ccol_indices(), tensor.row_indices()]
    return []


def address_of(tensor: Tensor) -> int:
    """As `data_ptr()`, but it does not count as giving the address away."""
    return int(torch._C.TensorBase.data_ptr(tensor))


def take_memory_of(tensor: Tensor, other: Tensor) -> None:
    """As `tensor.data = other`, for torchsan's own copies."""
    vars(torch._C.TensorBase)["data"].__set__(tensor, other)


def bytes_of(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class ViewSpec(NamedTuple):
    """How a view reads a storage. Unlike the view, it keeps no memory alive and cannot be reshaped."""

    region: Region
    dtype: torch.dtype
    conjugated: bool = False
    negated: bool = False

    @staticmethod
    def of(tensor: Tensor) -> ViewSpec:
        return ViewSpec(Region.of(tensor), tensor.dtype, tensor.is_conj(), tensor.is_neg())

    def on(self, data: Tensor) -> Tensor:
        """This view of a storage's bytes."""
        offset, shape, strides, itemsize = self.region
        view = data[: len(data) // itemsize * itemsize].view(self.dtype).as_strided(shape, strides, offset)
        view = view.conj() if self.conjugated else view
        return negated(view) if self.negated else view

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.region.shape)}"
