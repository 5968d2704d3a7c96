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


class Origin(NamedTuple):
    """The `Parameter(x)` or `.data = x` that put a parameter on the memory of `x`."""

    site: CallSite
    source: weakref.ref[Tensor] | None
    """The `x` of `Parameter(x)`, unless that is a parameter too."""
    is_source_shared: bool = False
    """Whether an earlier parameter was made of the very same plain tensor."""


class ParameterOrigins(Check):
    """Keeps an `Origin` for each parameter, for the checks that need it. It reports nothing itself."""

    after_call_names = frozenset({"Parameter", "data="})

    def after_call(self, call: Call) -> None:
        is_new = call.name == "Parameter"
        parameter, source = (call.result, call.receiver) if is_new else (call.receiver, None)
        if not isinstance(parameter, Parameter) or not (is_new or call.site.is_direct):
            return
        if (record := record_of(parameter)) is None:
            return
        origins: dict[int, Origin] = record.listener_state.setdefault(self, {})
        origins.pop(id(parameter), None)
        if type(source) is Tensor:
            is_shared = any(each.source and each.source() is source for each in origins.values())
            origins[id(parameter)] = Origin(call.site, TensorRef(source), is_shared)
        else:
            origins[id(parameter)] = Origin(call.site, None)
        if len(origins) > _MOST_ON_ONE_STORAGE:
            del origins[next(iter(origins))]

    def of_last(self, record: StorageRecord | None, *ids: int) -> Origin | None:
        """Of the parameters with these ids, that of the one which came to the storage last."""
        origins: dict[int, Origin] = record.listener_state.get(self, {}) if record else {}
        return next((origins[key] for key in reversed(origins) if key in ids), None)

    def with_shared_source(self, record: StorageRecord) -> Origin | None:
        """That of the last parameter on this storage which was made of the same tensor as an earlier one."""
        origins: dict[int, Origin] = record.listener_state.get(self, {})
        return next((each for each in reversed(origins.values()) if each.is_source_shared), None)
