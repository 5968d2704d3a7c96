"""Which tensors each call reads, for the few stretches of a program where somebody needs to know.

Autograd never sees the tensors that a checkpointed function finds by itself, or that a custom Function keeps on its
`ctx`. Only the calls that use them show them. The function mode tells this thread's readers of each call.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.operators import Elements, Write, in_place_names, out_of_place_names
from torchsan.operators.families import TAKING_A_TEMPLATE
from torchsan.trace import faults
from torchsan.trace.events import Call, tensors_in
from torchsan.trace.private import C, no_torch_function, unobserved
from torchsan.trace.storage_records import StorageRecord, is_strided, parts_of, record_of

_READS_NO_ELEMENT = (
    out_of_place_names(lambda row: row.elements is Elements.IGNORED and row.name.endswith("_like"))
    | {"backward", "grad", "grad=", "record_stream", "register_hook", "requires_grad_", "retain_grad"}
    | {"__format__", "__repr__", "detach_", "storage", "untyped_storage"}
)
_OVERWRITES = in_place_names(lambda row: row.write is Write.FILL) | {"__setitem__"}
_EXPORTS = frozenset({"__array__", "__cuda_array_interface__", "__dlpack__", "data=", "data_ptr", "numpy"})
_GIVES_VALUES = frozenset(
    {"__bool__", "__complex__", "__contains__", "__float__", "__index__", "__int__"}
    | {"allclose", "equal", "is_nonzero", "item", "tolist"}
)
_PICKS = frozenset({"gather", "index_select", "take", "take_along_dim"})


class Operand(NamedTuple):
    """A plain tensor that a call gets, with the record of its storage."""

    tensor: Tensor
    record: StorageRecord
    writes: int
    """The storage's count of writes before the call."""


class Reading:
    """One call, with the plain tensors that it gets."""

    def __init__(self, call: Call) -> None:
        self.call = call
        targets = [] if call.name in _READS_NO_ELEMENT else list(tensors_in(call.target))
        self.targets = _operands(targets)
        self.operands = _operands([each for each in _arguments(call) if not any(each is own for own in targets)])
        self.results: list[StorageRecord] = []
        """The storages that it has made."""
        self.viewed: list[StorageRecord] = []
        """Those of its operands that it has returned a view of."""
        self.reads: list[Operand] = []
        """The operands, less those that it only took a view of, or keeps state in as batch norm does."""

    @property
    def overwrites(self) -> bool:
        """Whether the old values of its targets play no part."""
        if self.call.is_in_place and self.call.name not in _OVERWRITES:
            return False
        written = [each.record for each in self.targets]
        return sum(each.record in written for each in _operands(_arguments(self.call))) <= len(written)  # `out=input`

    def finish(self) -> None:
        results = [each.record for each in _operands(list(tensors_in(self.call.result)))]
        given = [each.record for each in (*self.operands, *self.targets)]
        self.results = [record for record in results if record not in given]
        self.viewed = [each.record for each in self.operands if each.record in results]
        self.reads = [each for each in self.operands if each.record not in results]
        self.reads = [each for each in self.reads if each.record.writes == each.writes]

    def picked(self, tensor: Tensor, flags: Tensor) -> Tensor:
        """Of one flag for each element of an operand, those of the elements that the call uses."""
        call = self.call
        if call.name == "embedding" and tensor is call.argument(1, "weight") and tensor.is_floating_point():
            return flags[call.receiver]  # `torch.embedding` has its indices in that place
        if call.args and tensor is call.args[0]:
            if call.name == "__getitem__":
                return flags[call.args[1]]
            if call.name in _PICKS and "out" not in call.kwargs:
                picks: Tensor = getattr(torch, call.name)(flags, *call.args[1:], **call.kwargs)
                return picks
        return flags


def _arguments(call: Call) -> list[Tensor]:
    if call.name in _READS_NO_ELEMENT:
        return []
    if call.name in TAKING_A_TEMPLATE:
        return list(tensors_in(call.args[:1]))
    if call.name in ("__getitem__", "__setitem__"):
        index = call.args[1] if isinstance(call.args[1], tuple) else call.args[1:2]
        bounds = [(each.start, each.stop, each.step) for each in index if isinstance(each, slice)]
        return list(tensors_in((call.args, bounds)))
    is_factory = call.name == "new" or call.name.startswith("new_")
    return list(tensors_in((call.args[1:], call.kwargs)) if is_factory else call.tensors())


def _operands(tensors: list[Tensor]) -> list[Operand]:
    parts = [part for each in tensors for part in _plain_parts(each)]
    return [Operand(each, record, record.writes) for each in parts if (record := record_of(each)) is not None]


def _plain_parts(tensor: Tensor) -> list[Tensor]:
    while C._functorch.is_batchedtensor(tensor) or C._functorch.is_gradtrackingtensor(tensor):
        tensor = C._functorch.get_unwrapped(tensor)
    if tensor.layout is torch.strided and is_strided(tensor):
        return [tensor]
    with unobserved():
        return parts_of(tensor)


class Reader:
    """Is asked about every call of one thread, between `add` and `remove`. Its own calls are not traced.

    It is part of the call and no listener on the bus: it may replace an operand, and its fault may fail the call.
    """

    protects = False

    def stand_in(self, operand: Operand, reading: Reading) -> Tensor | None:
        """A tensor that the call is to read in place of this one. Asked only of a reader that protects."""
        return None

    def before_call(self, reading: Reading) -> None: ...
    def after_call(self, reading: Reading) -> None: ...
    def on_save(self, tensor: Tensor, save: object, reading: Reading | None) -> None:
        """Backward may use this tensor for as long as `save` lives. `reading` is the saving call, if one was seen."""

    def on_unhooked_save(self, tensor: Tensor) -> None:
        """A node keeps this tensor, or what it was computed from, where no hook sees it."""


class _ThreadState(threading.local):
    """This thread's readers, outermost first, and the call that they are being asked about."""

    readers: tuple[Reader, ...] = ()
    reading: Reading | None = None


_state = _ThreadState()
readers: list[Reader] = []
"""Those of all threads, for a quick first test."""


def add(reader: Reader) -> None:
    _state.readers += (reader,)
    readers.append(reader)


def remove(reader: Reader) -> None:
    _state.readers = tuple(each for each in _state.readers if each is not reader)
    readers.remove(reader)


def call_with_readers(call: Call, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Make the call, and tell this thread's readers of it before and after."""
    reading = _begin(call)
    if reading is None:
        return function(*args, **kwargs)
    stand_ins: dict[int, Tensor] = {}
    with faults.caught(after_fault), no_torch_function():
        for reader in _state.readers:
            reader.before_call(reading)
        is_protected = _state.readers[-1].protects
        stand_ins = _stand_ins(reading) if is_protected and _takes_stand_ins(call, function) else {}
    if stand_ins:
        with no_torch_function():
            other = Reading(Call(call.name, _replaced(args, stand_ins), _replaced(kwargs, stand_ins), call.site))
        result = _run(other, function, other.call.args, other.call.kwargs)
        if _has_only_read(other, stand_ins):
            _conclude(other)
            return result
    result = _run(reading, function, args, kwargs)
    _conclude(reading)
    return result


def _run(reading: Reading, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outer, _state.reading = _state.reading, reading
    try:
        reading.call.result = function(*args, **kwargs)
    finally:
        _state.reading = outer
    return reading.call.result


def _takes_stand_ins(call: Call, function: Callable[..., Any]) -> bool:
    """False where the call may write to an operand, or hand its memory to code that may."""
    module = getattr(function, "__module__", None) or ""
    return call.name not in _EXPORTS and not module.startswith(("torch._ops", "torch.distributed"))


def _stand_ins(reading: Reading) -> dict[int, Tensor]:
    """Only the innermost reader may give them, since a checkpoint inside it would run again without them."""
    reader = _state.readers[-1]
    given = {id(each) for each in _arguments(reading.call) if type(each) in (Tensor, torch.nn.Parameter)}
    offers = (
        (id(each.tensor), reader.stand_in(each, reading)) for each in reading.operands if id(each.tensor) in given
    )
    return {key: tensor for key, tensor in offers if tensor is not None}


def _has_only_read(reading: Reading, stand_ins: dict[int, Tensor]) -> bool:
    """False if the call took a view of a stand-in, or asked about the object. It must then get the program's own."""
    call = reading.call
    given = [each for each in reading.operands if any(each.tensor is own for own in stand_ins.values())]
    if any(each.record.writes != each.writes for each in given):
        raise RuntimeError(f"torchsan.protect() gave `{call.name}` old values to read, and it wrote to them")
    results = list(tensors_in(call.result))
    if not results:
        return call.target is not None or call.name in _GIVES_VALUES
    with no_torch_function():
        records = [each.record for each in _operands(results)]
    return not any(each.record in records for each in given)


def _replaced(value: Any, stand_ins: dict[int, Tensor]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_replaced(each, stand_ins) for each in value)
    if type(value) is slice:
        return slice(*_replaced((value.start, value.stop, value.step), stand_ins))
    if type(value) is dict:
        return {key: _replaced(each, stand_ins) for key, each in value.items()}
    return stand_ins.get(id(value), value)


def report(call: Call) -> None:
    """Tell of a finished call that no mode sees."""
    if (reading := _begin(call)) is not None:
        _conclude(reading)


def after_fault(error: Exception) -> None:
    """A reader that protects must miss no call, and may be at work after its block."""
    faults.report(error)
    if any(reader.protects for reader in _state.readers):
        raise error


def _begin(call: Call) -> Reading | None:
    with faults.caught(after_fault), no_torch_function():
        return Reading(call) if _state.readers else None
    return None


def _conclude(reading: Reading) -> None:
    with faults.caught(after_fault), no_torch_function():
        reading.finish()
        for reader in _state.readers:
            reader.after_call(reading)


def report_save(tensor: Tensor, save: object) -> None:
    with faults.caught(after_fault), no_torch_function():
        for reader in _state.readers:
            reader.on_save(tensor, save, _state.reading)


def report_unhooked_saves(tensors: Any) -> None:
    for reader in _state.readers:
        for tensor in tensors_in(tensors):
            reader.on_unhooked_save(tensor)
