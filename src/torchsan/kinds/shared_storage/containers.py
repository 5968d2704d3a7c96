"""A write goes through a container or an object that holds the same elements in two places."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter

from torchsan.checks.base import Reporter, related
from torchsan.checks.holders import ATOMS
from torchsan.kinds.shared_storage import Copy, messages
from torchsan.kinds.shared_storage.base import SharingCheck, call_path, frames_from, is_due, route_in
from torchsan.kinds.shared_storage.cures import can_be_made_anew, copy_for_second
from torchsan.kinds.shared_storage.routes import Hop, route_to, slot_of
from torchsan.kinds.shared_storage.stores import is_an_option, repeated_item, repetition_behind, second_store
from torchsan.kinds.shared_storage.values import Variables, entries_of, files_of, is_tensor
from torchsan.kinds.shared_storage.writes import ignores_old_values, is_harmless_twice
from torchsan.regions.overlap import overlaps
from torchsan.regions.region import Region
from torchsan.syntax.nodes import block_of, callee_of, module_of, scope_of, start_of, statement_of
from torchsan.syntax.operands import operands_of, target_of
from torchsan.syntax.running import node_of
from torchsan.trace.events import ANY_WRITING_CALL, Call, tensors_in
from torchsan.trace.listeners import EVERY_TIME, Interest
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_FIRST_VISITS = 32
_QUIET_VISITS = 4
"""For a line that takes its target from no container."""
_MOST_WRITTEN_KEYS = 16
_GATHERING = "all_gather"


class SharedSlots(SharingCheck):
    """Looks into each container and object that a write of the user's own has taken its target from."""

    before_call_names = frozenset({ANY_WRITING_CALL, _GATHERING})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._visits: Counter[Instruction] = Counter()
        self._owners: defaultdict[Instruction, set[int]] = defaultdict(set)

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if name == _GATHERING:
            return EVERY_TIME
        return Interest(_QUIET_VISITS) if site.is_direct and _written_at(site.instruction, name) else None

    def before_call(self, call: Call) -> None:
        if call.name == _GATHERING:
            self._check_gather(call)
        else:
            instruction = call.site.instruction
            self._visits[instruction] += 1
            if is_due(self._visits[instruction], _FIRST_VISITS if not call.is_spot_check else 0):
                self._check_write(call, instruction)

    def _check_gather(self, call: Call) -> None:
        """`all_gather` fills each item of its list with the tensor of another process."""
        items = call.argument(0, "tensor_list")
        if isinstance(items, list) and len(set(map(id, items))) < len(items):
            given = next(iter(operands_of(node_of(call.site))), None)
            origin = given if repeated_item(given) else repetition_behind(route_to(given))
            effect = "so this leaves the values of one process in all of them"
            self.report(origin, "each item", messages.REPEATED, call.site, effect)

    def _check_write(self, call: Call, instruction: Instruction) -> None:
        written, target = _written_at(instruction, call.name), next(tensors_in(call.target), None)
        if written is None or target is None or (record := record_of(target)) is None:
            return
        stack = frames_from(instruction)
        route = route_in(written, call_path(stack))
        if not isinstance(call.target, Tensor):  # a foreach call goes through its list
            route = [Hop(written, written, 0), *route]
        variables = {depth: Variables(stack[depth]) for depth in {hop.depth for hop in route if hop.owner}}
        for at, hop in enumerate(route):
            owner = variables[hop.depth].value_of(hop.owner) if hop.owner else None
            if not hop.owner or is_tensor(owner):
                continue
            may_share = _has_repeats(owner)
            if call.visit < _FIRST_VISITS and (may_share or id(owner) not in self._owners[instruction]):
                self._owners[instruction].add(id(owner))
                self.keep_listening()
            if may_share and len(keys := _keys_that_share(owner, target, record)) > 1:
                slot = slot_of(hop.node) if hop.node is not hop.owner else None
                if repetition := repetition_behind(route[at + 1 :], _files_on(route, variables)):
                    is_chosen = (
                        slot is not None and isinstance(slot[1], ast.Constant) and isinstance(slot[1].value, int)
                    )
                    self._report_repetition(repetition, call, dict(entries_of(owner))[keys[0]], is_chosen=is_chosen)
                elif (
                    slot
                    and is_tensor(dict(entries_of(owner))[keys[0]])
                    and isinstance(key := variables[hop.depth].value_of(slot[1]), str)
                    and key in keys
                ):
                    self._check_pair(call.site, record, owner, key, [module_of(each.node) for each in route])
                    if at == 0 and isinstance(hop.node, ast.Subscript):
                        self._check_new_entry(call.site, hop.node, key, keys)
                return

    def _report_repetition(self, repetition: ast.expr, write: Call, item: Any, *, is_chosen: bool) -> None:
        """A tensor that has a name of its own may be listed on purpose: as scratch space, or to be changed for all."""
        source = repeated_item(repetition) or repetition
        is_named = not isinstance(source, ast.Call | ast.BinOp | ast.Dict | ast.List | ast.Tuple)
        is_hint = is_named and (is_chosen or ignores_old_values(write.name))
        is_hint |= issubclass(type(item), Module)  # a layer may be repeated to share its weights
        label = messages.REPEATED if is_tensor(item) else f"every item is the same `{type(item).__name__}`"
        origin = repetition
        copy: Copy = "each item"
        element = item[0] if isinstance(source, ast.BinOp) and type(item) in (list, tuple) else item  # as in a grid
        is_trained = is_tensor(element) and element.requires_grad and element.is_leaf  # its clone would be no leaf
        if not can_be_made_anew(source, can_clone=is_tensor(element) and not is_trained):
            is_evaluated_once = isinstance(repetition, ast.BinOp) or callee_of(repetition) == "fromkeys"
            origin, copy = (repetition, "") if is_evaluated_once else (source, "deepcopy")
        self.report(origin, copy, label, write.site, messages.CHANGES_ALL, is_hint=is_hint)

    def _check_pair(self, site: CallSite, record: StorageRecord, owner: Any, key: str, files: list[ast.Module]) -> None:
        """A second name may be an alias on purpose. It is suspect once the tensor has been written under both."""
        written: dict[tuple[int, str], CallSite] = record.listener_state.setdefault(self, {})
        if (id(owner), key) in written or len(written) >= _MOST_WRITTEN_KEYS:
            return
        for (identity, other), other_site in written.items():
            holds_both = identity == id(owner) and _is_on(dict(entries_of(owner)).get(other), record)
            if holds_both and (origin := second_store((other, key), [*files, *files_of(owner)])):
                self.report(
                    origin,
                    copy_for_second(origin),
                    f"this makes `{other}` and `{key}` the same tensor",
                    other_site,
                    f"so this write to `{other}` changes `{key}` too",
                    also=related("written", f"and this one to `{key}` changes `{other}`", site),
                    # No function has a reason to use both names.
                    is_hint=site.code is not other_site.code or is_an_option(origin),
                )
        written[id(owner), key] = site

    def _check_new_entry(self, site: CallSite, written: ast.expr, key: str, keys: list[object]) -> None:
        """`batch["labels"] = batch["ids"]`, and then the same function writes to one of the two."""
        other = next(each for each in keys if each != key)
        origin = second_store((other, key), [module_of(written)])
        if origin is None or is_an_option(origin) or _is_tested_next(written):
            return
        if scope_of(origin) is scope_of(written) and start_of(origin) < start_of(written):
            label, effect = f"this makes `{other}` and `{key}` the same tensor", f"so this changes `{other}` too"
            self.report(origin, copy_for_second(origin), label, site, effect, is_hint=True)


@lru_cache(maxsize=4096)
def _written_at(instruction: Instruction, name: str) -> ast.expr | None:
    """The expression that gives the call's target. None if the call can show nothing."""
    node = node_of(instruction)
    target = None if is_harmless_twice(name, node) else target_of(node)
    return target.value if name == "__setitem__" and isinstance(target, ast.Subscript) else target


def _is_tested_next(write: ast.expr) -> bool:
    """A test may write under one key in order to assert that the other follows."""
    block = block_of(statement := statement_of(write))
    return any(isinstance(each, ast.Assert) for each in block[block.index(statement) + 1 :][:1])


def _files_on(route: list[Hop], variables: dict[int, Variables]) -> list[ast.Module]:
    return [tree for hop in route if hop.owner for tree in files_of(variables[hop.depth].value_of(hop.owner))]


def _has_repeats(owner: object) -> bool:
    """A quick test: whether two entries are one object, or are tensors that begin at the same element."""
    values = [value for _, value in entries_of(owner) if type(value) not in ATOMS]
    places = {_start_of(each) if is_tensor(each) else id(each) for each in values}
    return len(places) < len(values)


def _start_of(tensor: Tensor) -> object:
    record = existing_record(tensor)
    return id(tensor) if record is None or tensor.is_nested else (record, tensor.storage_offset())


def _keys_that_share(owner: object, target: Tensor, record: StorageRecord) -> list[object]:
    """The largest set of keys under which the owner has the written elements, or one object that holds them."""
    groups: dict[Hashable, list[object]] = defaultdict(list)
    entries = dict(entries_of(owner))
    repeats = Counter(map(id, entries.values()))
    for key, value in entries.items():
        if issubclass(type(value), Parameter):
            continue  # these are tied on purpose
        if _is_on(value, record):
            if overlaps(Region.of(value), Region.of(target)):
                groups[Region.of(value)].append(key)
        elif repeats[id(value)] > 1 and not is_tensor(value):
            held = (each for _, each in entries_of(value) if not issubclass(type(each), Parameter))
            if id(value) in groups or any(_is_on(each, record) for each in held):
                groups[id(value)].append(key)
            else:
                repeats[id(value)] = 0
    return max(groups.values(), key=len, default=[])


def _is_on(value: Any, record: StorageRecord) -> bool:
    return is_tensor(value) and existing_record(value) is record and not value.is_nested
