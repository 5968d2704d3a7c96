"""Watches assignments that move a name or a temporary view, where a write to the tensor was meant."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.calls import only_takes_the_shape
from torchsan.kinds.lost_write import DATA_OF_A_VIEW, KIND, REBINDING, Facts, views
from torchsan.kinds.lost_write.dead_stores import is_stored_in_vain
from torchsan.kinds.lost_write.flow import is_excused
from torchsan.kinds.lost_write.rebindings import Rebinding, rebinding_by
from torchsan.operators import Result, in_place_names, out_of_place_names
from torchsan.regions.overlap import overlaps
from torchsan.regions.region import Region
from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import is_within, parent_of
from torchsan.syntax.purposes import is_in_test
from torchsan.syntax.running import node_of
from torchsan.trace.context import is_in_module_call
from torchsan.trace.events import Call
from torchsan.trace.listeners import EVERY_TIME, Interest
from torchsan.trace.private import grad_fn_of, root_of
from torchsan.trace.sites import CallSite, Instruction, frames, next_operation
from torchsan.trace.storage_records import StorageRecord, is_weight, record_of
from torchsan.trace.variables import variables_of

_READ = "the unchanged tensor is used here"
_GIVING_TENSORS = out_of_place_names(lambda row: row.result is not Result.NO_TENSOR) - {"grad"}
_GIVING_TENSORS |= in_place_names(lambda row: not row.name.startswith("_")) | {"Parameter", "Tensor"}


class _Unchanged(NamedTuple):
    """A tensor that a variable has let go of, and that waits for a read by another holder."""

    rebinding: Rebinding
    region: Region
    facts: Facts
    is_hint: bool


class LostRebinding(Check):
    """Reports an argument or a loop variable that is rebound in vain, once the tensor that it held is read again."""

    kind = KIND
    after_call_names = _GIVING_TENSORS

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return EVERY_TIME if site.is_direct and _rebinding_after(site.instruction) is not None else None

    def after_call(self, call: Call) -> None:
        site, new = call.site, call.result
        if (rebinding := _rebinding_after(site.instruction)) is None:
            return
        # The call has ended and the assignment is yet to come, so the variable still holds the old tensor.
        old = variables_of(next(each for each in frames() if each.f_code is site.code)).get(rebinding.name)
        if not isinstance(old, Tensor) or not isinstance(new, Tensor) or (record := record_of(old)) is None:
            return
        if rebinding.is_in_function_with_result and not is_weight(old) and is_in_module_call(frames()):
            return  # models leave inputs unused that only other configurations need
        has_same_type = not new.is_nested and (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)
        fits = has_same_type and record_of(new) is not record and not (call.name == "clone" and call.receiver is old)
        is_converted = not has_same_type or (old.requires_grad and call.name in ("detach", "data"))
        if fits or (is_converted and rebinding.is_all_that_happens):
            is_hint = rebinding.may_be_meant(is_weight=is_weight(old))
            unchanged = _Unchanged(rebinding, Region.of(old), _facts_of(old, new, fits=fits), is_hint)
            record.listener_state.setdefault(self, {}).setdefault(rebinding.statement, unchanged)
            self.subscribe_to_reads(record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        if only_takes_the_shape(call) or call.name in ("data", "grad"):
            return
        waiting: dict[ast.AST, _Unchanged] = record.listener_state[self]
        reading = node_of(call.site)
        for statement, unchanged in list(waiting.items()):
            if not (reading and is_within(reading, statement)) and overlaps(Region.of(tensor), unchanged.region):
                self._report(waiting.pop(statement), call.site)
        if not waiting:
            self.unsubscribe_from_reads(record)

    def _report(self, unchanged: _Unchanged, read_at: CallSite) -> None:
        rebinding, _, facts, is_hint = unchanged
        place = code_of(rebinding.statement).location(rebinding.statement)
        if not self.counts_repeat(place, is_hint=is_hint):
            also, help = related("read", _READ, read_at), rebinding.help(facts, is_hint=is_hint)
            self.found(place, rebinding.label, facts=facts, also=also, help=help, is_hint=is_hint)


class DataOfAView(Check):
    """Reports `x[a:b].data = v` at once, since the view is gone before anything can read it."""

    kind = KIND
    before_call_names = frozenset({"data="})
    after_call_names = frozenset({"__getitem__"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._last_indexed_at: CallSite | None = None

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        is_wanted = site.is_direct and (name == "data=" or next_operation(site.instruction) == "STORE_ATTR")
        return EVERY_TIME if is_wanted else None

    def after_call(self, call: Call) -> None:
        self._last_indexed_at = call.site

    def before_call(self, call: Call) -> None:
        site, view, values = call.site, call.receiver, call.args[-1]
        statement = _assignment_to_a_view(site.instruction)
        if statement is None or not isinstance(values, Tensor):
            return
        if isinstance(owner := views.owner_of_data(statement), ast.Subscript):
            # The brackets must have indexed a tensor, and made no copy.
            last, self._last_indexed_at = self._last_indexed_at, None
            if root_of(view) is view or last is None or node_of(last) is not owner:
                return
        is_hint = is_in_test(statement)
        if not self.counts_repeat(site, is_hint=is_hint):
            fits = view.shape == values.shape and (view.is_floating_point() or view.dtype == values.dtype)
            facts = Facts(operation=DATA_OF_A_VIEW, can_write_back=fits, is_parameter=False)
            self.found(site, views.LABEL, facts=facts, help=views.help_for(statement, facts), is_hint=is_hint)


def _facts_of(old: Tensor, new: Tensor, *, fits: bool) -> Facts:
    is_recorded = torch.is_grad_enabled() and (old.requires_grad or new.requires_grad)
    # Only a weight is surely meant to take values without their graph.
    keeps_gradients = is_weight(old) or not (is_recorded or grad_fn_of(old) is not None)
    return Facts(
        operation=REBINDING, can_write_back=fits and keeps_gradients, is_parameter=is_recorded and is_weight(old)
    )


@lru_cache(maxsize=1024)
def _assignment_to_a_view(instruction: Instruction) -> ast.Assign | None:
    """The statement, if what stands before its `.data` may be a temporary view."""
    statement = node_of(instruction)
    if not isinstance(statement, ast.Assign) or (owner := views.owner_of_data(statement)) is None:
        return None
    may_be_view = isinstance(owner, ast.Subscript) or views.is_temporary_view(owner)
    return statement if may_be_view and not is_excused(statement) else None


@lru_cache(maxsize=2**16)
def _rebinding_after(call: Instruction) -> Rebinding | None:
    node = node_of(call) if is_stored_in_vain(call) else None
    return rebinding_by(parent_of(node)) if isinstance(node, ast.expr) else None
