"""Remembers which line put each parameter on its memory."""

from __future__ import annotations

import weakref
from typing import NamedTuple

from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import Check
from torchsan.trace.events import Call
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord, record_of
from torchsan.trace.tensor_refs import TensorRef

_MOST_ON_ONE_STORAGE = 16


class Placement(NamedTuple):
    """The `Parameter(x)` or `.data = x` that put a parameter on the memory of `x`."""

    site: CallSite
    source: weakref.ref[Tensor] | None
    """The `x` of `Parameter(x)`, unless that is a parameter too."""
    is_source_shared: bool = False
    """Whether an earlier parameter was made of the very same plain tensor."""


class ParameterPlacements(Check):
    """Keeps a `Placement` for each parameter, for the checks that need it. It reports nothing itself."""

    after_call_names = frozenset({"Parameter", "data="})

    def after_call(self, call: Call) -> None:
        is_new = call.name == "Parameter"
        parameter, source = (call.result, call.receiver) if is_new else (call.receiver, None)
        if not isinstance(parameter, Parameter) or not (is_new or call.site.is_direct):
            return
        if (record := record_of(parameter)) is None:
            return
        placements: dict[int, Placement] = record.listener_state.setdefault(self, {})
        placements.pop(id(parameter), None)
        if type(source) is Tensor:
            is_shared = any(each.source and each.source() is source for each in placements.values())
            placements[id(parameter)] = Placement(call.site, TensorRef(source), is_shared)
        else:
            placements[id(parameter)] = Placement(call.site, None)
        if len(placements) > _MOST_ON_ONE_STORAGE:
            del placements[next(iter(placements))]

    def of_last(self, record: StorageRecord | None, *ids: int) -> Placement | None:
        """Of the parameters with these ids, that of the one which came to the storage last."""
        placements: dict[int, Placement] = record.listener_state.get(self, {}) if record else {}
        return next((placements[key] for key in reversed(placements) if key in ids), None)

    def with_shared_source(self, record: StorageRecord) -> Placement | None:
        """That of the last parameter on this storage which was made of the same tensor as an earlier one."""
        placements: dict[int, Placement] = record.listener_state.get(self, {})
        return next((each for each in reversed(placements.values()) if each.is_source_shared), None)
