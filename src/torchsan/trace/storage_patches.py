"""Wrappers for the ways to a tensor's memory that bypass the dispatcher. `patch_table.py` says where each goes."""

from __future__ import annotations

import ast
import os
import sys
from functools import lru_cache, wraps
from itertools import islice
from types import FrameType
from typing import Any, cast

import torch
from torch import Tensor, UntypedStorage
from torch.compiler import is_dynamo_compiling

from torchsan.source.sites import node_at
from torchsan.trace import between_windows, faults, functions, listeners, private, storage_records, tracer
from torchsan.trace.call_events import report_call
from torchsan.trace.events import Call, tensors_in
from torchsan.trace.kernels import KernelTracer
from torchsan.trace.private import CALLER, Function, is_untouched, never_compiled, no_torch_function, unobserved
from torchsan.trace.sites import OUR_FOLDER, TORCH_FOLDER, USER, Instruction, frames, here, owners
from torchsan.trace.storage_records import NUMPY, OTHER_LIBRARY, StorageRecord, ViewSpec, existing_record, record_of
from torchsan.trace.write_events import emit_after_write, emit_before_write, watched_parts
from torchsan.trace.writes import Write

_INDUCTOR = os.path.join(TORCH_FOLDER, "_inductor", "")


@never_compiled
@faults.contained
def _export(tensor: object, to: str = OTHER_LIBRARY) -> None:
    with no_torch_function():
        record = record_of(tensor) if isinstance(tensor, Tensor) else None
        if record is not None:
            record.exported_at, record.exported_to = here(), to
            listeners.GUARD_BEFORE_EXPORT.emit(record)


def _may_call_by_name(receiver: object) -> bool:
    """torch.compile knows some methods only by their names. A subclass's method might call the wrapper again."""
    return type(receiver) in (Tensor, torch.nn.Parameter)


def exporting(original: Function) -> Function:
    is_numpy = original.__name__ == "numpy"

    def export(*args: Any, **kwargs: Any) -> Any:
        if is_numpy and is_dynamo_compiling() and args and _may_call_by_name(args[0]):
            return args[0].numpy(*args[1:], **kwargs)
        result = original(*args, **kwargs)
        if not is_dynamo_compiling():
            with faults.caught():
                result = _exported(args[0] if args else None, result)
        return result

    return export


@never_compiled
def _exported(tensor: object, result: Any) -> Any:
    is_array = hasattr(result, "flags")
    if isinstance(tensor, Tensor) and is_array:
        with no_torch_function():
            if not isinstance(result.base, Tensor) or existing_record(result.base) is not existing_record(tensor):
                return result  # `force=True` made a copy
    _export(tensor, NUMPY if is_array else OTHER_LIBRARY)
    call = Call("export", (tensor,), {}, here())
    call.result = result
    listeners.AFTER_EXPORT.emit(call)
    return call.result


def exporting_cuda_array(original: property) -> property:
    assert original.fget is not None
    return property(private.uncompiled_wrapper(wraps(original.fget)(exporting(original.fget))), doc=original.__doc__)


def importing(original: Function) -> Function:
    def from_array(*args: Any, **kwargs: Any) -> Any:
        tensor = original(*args, **kwargs)
        if not is_dynamo_compiling():
            _imported(original.__name__, tensor, args, kwargs)
        return tensor

    return from_array


@never_compiled
@faults.contained
def _imported(name: str, tensor: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not between_windows.is_idle():
        _export(tensor, NUMPY if name == "from_numpy" else OTHER_LIBRARY)
        report_call(name, tensor, *args, **kwargs)


def taking_pointer(original: Function) -> Function:
    def data_ptr(self: Tensor) -> Any:
        if not is_dynamo_compiling():
            _pointer_taken(self, sys._getframe(1))
        elif _may_call_by_name(self):
            return self.data_ptr()
        return original(self)

    return data_ptr


@never_compiled
@faults.contained
def _pointer_taken(tensor: Tensor, caller: FrameType) -> None:
    """Triton takes the address for each launch, so that threatens only the saves that are alive now.

    The user's own code may keep an address, but takes those of weights only to tell them apart.
    """
    filename = caller.f_code.co_filename
    if filename.startswith((TORCH_FOLDER, OUR_FOLDER)):
        return
    is_user = owners[filename] == USER
    if is_user and _is_only_compared(Instruction(caller.f_code, caller.f_lasti)):
        return
    with no_torch_function():
        may_keep = is_user and not storage_records.is_weight(tensor)
        if not may_keep and is_untouched(tensor):
            return
        record = record_of(tensor) if may_keep else existing_record(tensor)
        if record is not None:
            _give_address(record, caller, may_keep=may_keep)


def taking_storage_pointer(original: Function) -> Function:
    @never_compiled
    def data_ptr(self: UntypedStorage) -> Any:
        if not is_dynamo_compiling():
            _storage_pointer_taken(self, sys._getframe(CALLER))
        return original(self)

    return data_ptr


@faults.contained
def _storage_pointer_taken(storage: UntypedStorage, caller: FrameType) -> None:
    record = storage_records.record_of_storage(storage)
    if record is not None and record.guard() is not None:
        is_ours = caller.f_code.co_filename.startswith((TORCH_FOLDER, OUR_FOLDER))
        if not is_ours and not _is_only_compared(Instruction(caller.f_code, caller.f_lasti)):
            _give_address(record, caller, may_keep=False)  # most programs take it to tell storages apart


def _give_address(record: StorageRecord, caller: FrameType, *, may_keep: bool) -> None:
    if record.guard() is None and not may_keep:
        return
    if any(frame.f_code.co_filename.startswith(_INDUCTOR) for frame in islice(frames(caller), 8)):
        return  # compiled code has declared its writes already
    record.pointer_taken_at = here(caller)
    record.has_kept_pointer |= may_keep
    listeners.GUARD_BEFORE_EXPORT.emit(record)


@lru_cache(maxsize=4096)
def _is_only_compared(instruction: Instruction) -> bool:
    """As in `a.data_ptr() == b.data_ptr()`."""
    node = node_at(instruction.code, instruction.lasti)
    return node is not None and isinstance(vars(node)["parent"], ast.Compare | ast.FormattedValue)


def constructing_storage(original: Function) -> Function:
    @never_compiled
    def construct(*args: Any) -> Any:
        storage = original(*args)
        storage_records.mark_as_pytorchs(storage)
        return storage

    return construct


@never_compiled
@faults.contained
def _begin_writes(operation: str, tensors: Any, *, is_compiled: bool = False) -> list[Write]:
    with no_torch_function():
        writes = [Write(operation, *each) for tensor in tensors_in(tensors) for each in watched_parts(tensor)]
        for write in writes:
            write.is_compiled = write.moves_version = is_compiled
            emit_before_write(write)
    return writes


@never_compiled
@faults.contained
def _end_writes(writes: list[Write]) -> None:
    with no_torch_function():
        for write in writes:
            emit_after_write(write, version_moves_later=False)


def mapping_elements(original: Function) -> Function:
    def map_elements(self: Tensor, *args: Any) -> Any:
        if is_dynamo_compiling():
            return original(self, *args)
        writes = _begin_writes(original.__name__, self)
        result = original(self, *args)
        _end_writes(writes or [])
        return result

    return map_elements


def incrementing_version(original: Function) -> Function:
    """Compiled code moves the versions of the inputs that it will write, just before it runs."""

    @never_compiled
    def increment_version(tensors: Any) -> None:
        if is_dynamo_compiling():
            return original(tensors)  # type: ignore[no-any-return]
        caller = sys._getframe(CALLER).f_back
        if caller is None or "runtime_wrapper" not in caller.f_code.co_filename + caller.f_code.co_name:
            return original(tensors)  # type: ignore[no-any-return]
        tensors = tuple(tensors)
        writes = _begin_writes("compiled code", tensors, is_compiled=True)
        original(tensors)
        _end_writes(writes or [])
        return None

    return increment_version


def marking_dirty(original: Function) -> Function:
    def mark_dirty(self: Any, *tensors: Tensor) -> None:
        original(self, *tensors)
        if not is_dynamo_compiling():
            _emit_marked_dirty(tensors)

    return mark_dirty


@never_compiled
@faults.contained
def _emit_marked_dirty(tensors: Any) -> None:
    functions.note_dirty()
    with no_torch_function():
        for tensor in tensors_in(tensors):
            record = existing_record(tensor)
            for each in list(record.shares_version_with or [record]) if record else ():
                listeners.GUARD_MARKED_DIRTY.emit(each, tensor)


@faults.contained
def _before_data_assignment(tensor: Tensor, value: Tensor) -> None:
    with no_torch_function():
        old, new = record_of(tensor), record_of(value)
        if old is None or (new is old and ViewSpec.of(value) == ViewSpec.of(tensor)):
            return  # as when a module is moved to where it is
        listeners.BEFORE_DATA_ASSIGNMENT.emit(tensor)
        listeners.GUARD_BEFORE_REBINDING.emit(old, tensor, value)
        storage_records.link_versions(old, new)


class _Data(property):
    """Stands for `Tensor.data`. It has the name by which a function mode knows the original."""

    __name__ = "data"


def assigning_data(original: Any) -> property:
    @never_compiled
    def rebind(self: Tensor, value: Tensor) -> None:
        if not is_dynamo_compiling() and isinstance(value, Tensor):
            _before_data_assignment(self, value)
        original.__set__(self, value)

    return _Data(original.__get__, rebind, doc=original.__doc__)


def resizing(original: Function) -> Function:
    @never_compiled
    def resize_(self: UntypedStorage, size: int) -> Any:
        if not is_dynamo_compiling():
            with faults.caught():
                if (record := storage_records.record_of_storage(self)) is not None and size < self.nbytes():
                    listeners.GUARD_BEFORE_RELEASE.emit(record)
        return original(self, size)

    return resize_


def sharing(original: Function) -> Function:
    """`share_memory_` ends here, and so does sending a tensor to another process."""

    @never_compiled
    def share(self: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling():
            _shared(self)
        return original(self, *args, **kwargs)

    return share


@faults.contained
def _shared(storage: UntypedStorage) -> None:
    with unobserved():
        record = record_of(storage_records.bytes_of(storage))
    if record is not None and record.shared_at is None:
        record.shared_at = here()
        listeners.GUARD_BEFORE_EXPORT.emit(record)


def slicing(original: Function) -> Function:
    """A slice is another storage on the same memory."""

    @never_compiled
    def reach(self: UntypedStorage, how: Any) -> Any:
        if not is_dynamo_compiling() and (isinstance(how, slice) or original.__name__ == "_byteswap"):
            with faults.caught(), unobserved():
                _export(storage_records.bytes_of(self))
        return original(self, how)

    return reach


def constructing_tensor(_: Function) -> Function:
    @never_compiled
    def __init__(self: Tensor, *args: Any, **kwargs: Any) -> None:
        if type(self) not in (Tensor, torch.nn.Parameter):
            bases = type(self).__mro__
            following = next(kind for kind in bases[bases.index(Tensor) + 1 :] if "__init__" in vars(kind))
            if following is not object:  # a mixin's, which Tensor's own lack of one used to let through
                vars(following)["__init__"](self, *args, **kwargs)
        elif not is_dynamo_compiling():
            report_call(type(self).__name__, self, *args, **kwargs)

    return __init__


def looking_up_operator(original: Function) -> Function:
    """An operator defined after we began is looked up here before its first call."""

    kernels = cast(KernelTracer, tracer.current())

    @never_compiled
    def get_packet(name: str, *args: Any) -> Any:
        with faults.caught(faults.report_or_raise):
            kernels.register(name)
        return original(name, *args)

    return get_packet
