"""A tensor of an optimizer's state is also a parameter, a gradient, another state, or another optimizer's state."""

from __future__ import annotations

import ast
import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from torchsan.checks.base import Reporter
from torchsan.kinds.shared_storage.base import SharingCheck, is_due
from torchsan.kinds.shared_storage.cures import copy_for_second
from torchsan.kinds.shared_storage.stores import is_an_option, is_kept_as_it_is, key_of, second_store, values_under
from torchsan.kinds.shared_storage.values import files_of, have_same_elements, is_tensor
from torchsan.regions.region import Region
from torchsan.syntax.nodes import ancestors, block_of, callee_of, class_of, statement_of
from torchsan.syntax.operands import may_convert, target_in
from torchsan.syntax.running import node_of
from torchsan.trace.events import Call, Step
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord, record_of

_FIRST_STEPS = 4


class _Slot(NamedTuple):
    """One tensor of an optimizer's state."""

    parameter: Tensor
    key: object
    tensor: Tensor
    record: StorageRecord


class _Suspect(NamedTuple):
    """A state that shared its memory after a step. That does harm only if the memory is written."""

    record: weakref.ref[StorageRecord]
    writes: int
    was_gradient: bool


@dataclass(slots=True)
class _History:
    """What is known of one optimizer."""

    steps: int = 0
    loaded_at: CallSite | None = None
    suspects: dict[tuple[int, object], _Suspect] = field(default_factory=dict)  # by the parameter's `id`, and the key
    judged: set[object] = field(default_factory=set)


class SharedState(SharingCheck):
    """Looks at an optimizer's state after its first steps, and again after any optimizer has loaded a state."""

    after_call_names = frozenset({"Optimizer.load_state_dict"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()

    def after_call(self, call: Call) -> None:
        self._histories.setdefault(call.receiver, _History()).loaded_at = call.site
        for history in self._histories.values():
            history.steps = 0

    def after_step(self, step: Step) -> None:
        history = self._histories.get(step.instance) or self._histories.setdefault(step.instance, _History())
        history.steps += 1
        if not is_due(history.steps, _FIRST_STEPS):
            return
        slots = list(_slots_of(step))
        self._check_other_optimizers(step, slots)
        together: dict[object, list[_Slot]] = defaultdict(list)
        for slot in slots:
            together[slot.record, Region.of(slot.tensor), id(slot.parameter)].append(slot)
        earlier, history.suspects = history.suspects, {}
        for first, *others in together.values():
            if first.key in history.judged:
                continue
            is_gradient = have_same_elements(first.tensor, first.parameter.grad)
            suspect = earlier.get((id(first.parameter), first.key))
            is_written = (
                suspect is not None and suspect.record() is first.record and suspect.writes < first.record.writes
            )
            if have_same_elements(first.tensor, first.parameter):
                self._report_parameter(step, first.key)
            elif is_written and suspect and suspect.was_gradient:
                self._report_gradient(step, first.key, is_still=is_gradient)
            elif is_written and others:
                self._report_pair(step, first.key, others[0].key)
            else:
                if is_gradient or others:
                    suspect = _Suspect(weakref.ref(first.record), first.record.writes, is_gradient)
                    history.suspects[id(first.parameter), first.key] = suspect
                continue
            history.judged.add(first.key)

    def _report_parameter(self, step: Step, key: object) -> None:
        values = _stored_under(key, step.instance)
        stores = list(filter(is_kept_as_it_is, values))
        is_restored = key in map(key_of, _stored_under("data", step.instance))  # by `p.data = state[key]`
        # A master weight is meant to be the parameter itself where that has full precision.
        is_converted = any(map(may_convert, values))
        if stores and not is_restored and is_converted == may_convert(stores[0]):
            label = f"this makes no copy, so the state `{key}` is the parameter itself"
            effect = "so in this step, a change of either changes both"
            is_hint = is_converted or is_an_option(stores[0])
            self.report(stores[0], "detached clone", label, step.site, effect, rivals=stores[1:], is_hint=is_hint)

    def _report_gradient(self, step: Step, key: object, *, is_still: bool) -> None:
        if not (stores := list(filter(is_kept_as_it_is, _stored_under(key, step.instance)))):
            return
        label = f"this makes no copy, so the state `{key}` is the gradient itself"
        effect = "so the next gradient has overwritten it by this step"
        if not is_still:
            effect = "so a write to either changed both, until `zero_grad` dropped that gradient before this step"
        # What is stored anew in every step may be needed only within that step.
        is_first_value = any(isinstance(each, ast.If) for each in ancestors(stores[0]))
        is_hint = not (is_still and is_first_value)
        self.report(stores[0], "clone", label, step.site, effect, rivals=stores[1:], is_hint=is_hint)

    def _report_pair(self, step: Step, key: object, other: object) -> None:
        if origin := second_store((key, other), files_of(step.instance)):
            copy = copy_for_second(origin)
            label = f"this makes `{key}` and `{other}` the same tensor"
            effect = "so in this step, a write to either changes both"
            self.report(
                origin, copy, label, step.site, effect, is_hint=is_an_option(origin) or _follows_a_write(origin)
            )

    def _check_other_optimizers(self, step: Step, slots: list[_Slot]) -> None:
        """`load_state_dict` copies no tensor. That is no matter unless both optimizers go on, on different weights."""
        for slot in slots:
            users: list[tuple[weakref.ref[Any], int]] = slot.record.listener_state.setdefault(self, [])
            if users and users[-1][0]() is step.instance:
                continue
            user = weakref.ref(step.instance), id(slot.parameter)
            if len(users) == 2 and users[0] == user and users[1][1] != user[1]:
                both = (self._histories.get(each) for each in (users[1][0](), step.instance) if each is not None)
                if site := next((each.loaded_at for each in both if each and each.loaded_at), None):
                    self._report_load(site, step)
                    return
            users[:] = [*users[-1:], user]

    def _report_load(self, site: CallSite, step: Step) -> None:
        node = node_of(site)
        is_own_call = isinstance(node, ast.Call) and callee_of(node) == "load_state_dict" and site.is_direct
        given = node.args[0] if isinstance(node, ast.Call) and is_own_call and node.args else None
        label = "`load_state_dict` copies none of these tensors, so two optimizers have one state"
        self.report(
            given or node, "deepcopy" if given else "", label, step.site, "so this step changes the other's too"
        )


def _follows_a_write(store: ast.AST) -> bool:
    """Then it may only publish the step's result under a second name, and not start a state."""
    statement = statement_of(store)
    block = block_of(statement)
    return any(target_in(each) for each in block[: block.index(statement)] if not isinstance(each, ast.Assign))


def _slots_of(step: Step) -> Iterator[_Slot]:
    states = vars(step.instance).get("state")
    for parameter in step.updated if isinstance(states, dict) else ():
        state = dict.get(states, parameter)
        for key, value in state.items() if isinstance(state, dict) else ():
            if is_tensor(value) and (record := record_of(value)) is not None:
                yield _Slot(parameter, key, value, record)


def _stored_under(key: object, optimizer: object) -> list[ast.expr]:
    """What the optimizer's own classes, and the functions beside them, store under this key."""
    classes = {None, *(each.__name__ for each in type(optimizer).__mro__)}
    return [each for each in values_under(key, files_of(optimizer)) if getattr(class_of(each), "name", None) in classes]
