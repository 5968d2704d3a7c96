"""What a running call does with its tensors."""

from __future__ import annotations

from numbers import Integral

import torch

from torchsan.operators import Elements, out_of_place_names
from torchsan.trace.events import Call, tensors_in
from torchsan.trace.storage_records import StorageRecord, existing_record

# `new_tensor` reads its argument, but not its receiver.
_TAKING_THE_SHAPE = out_of_place_names(lambda row: row.elements is Elements.IGNORED) | {"new_tensor"}
ALLOCATING = frozenset(
    {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided", "Tensor", "new"}
)
"""The calls of which `is_uninitialized` may be true."""


def is_uninitialized(call: Call) -> bool:
    """Whether the call gives a new tensor whose elements have no values yet."""
    if call.name in ("Tensor", "new"):  # they take either sizes or data
        sizes = call.args[1:] if call.name == "new" else call.args
        return bool(sizes or "size" in call.kwargs) and all(isinstance(each, Integral | torch.Size) for each in sizes)
    return "empty" in call.name


def only_makes_a_view(call: Call, record: StorageRecord) -> bool:
    results = list(tensors_in(call.result))
    return call.target is None and bool(results) and all(existing_record(each) is record for each in results)


def only_takes_the_shape(call: Call) -> bool:
    return call.name in _TAKING_THE_SHAPE


def writes_to(call: Call, record: StorageRecord) -> bool:
    return any(existing_record(each) is record for each in tensors_in(call.target))
