"""A moving average, a teacher or a target network is the very memory that it is meant to follow."""

from __future__ import annotations

import ast
import weakref
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import Reporter
from torchsan.checks.parameter_placements import ParameterPlacements
from torchsan.kinds.shared_storage import Copy
from torchsan.kinds.shared_storage.base import SharingCheck, call_path, frames_from, is_due, route_in
from torchsan.kinds.shared_storage.blends import Blend, blend_in
from torchsan.kinds.shared_storage.routes import Hop, is_listing, is_reference
from torchsan.kinds.shared_storage.stores import is_copied_elsewhere, items_put_in, missing_copies
from torchsan.kinds.shared_storage.values import Variables, have_same_elements, is_tensor
from torchsan.kinds.shared_storage.weights import marked_at
from torchsan.operators.spellings import FOREACH
from torchsan.regions.region import Region
from torchsan.syntax.help import quote
from torchsan.syntax.operands import operands_of
from torchsan.syntax.running import node_of
from torchsan.trace import situations
from torchsan.trace.events import Call, tensors_in
from torchsan.trace.listeners import FIRST_CALLS, Interest
from torchsan.trace.sites import OUR_FOLDER, TORCH_FOLDER, CallSite, Instruction
from torchsan.trace.storage_records import StorageRecord, is_weight, record_of

_UPDATES = frozenset({"add_", "addcmul_", "copy_", "lerp_", "sub_"})
_MOST_APART = 128
"""After this many visits that showed nothing, a site gets spot checks."""
_MOST_VISITS = 4096
"""After this many visits, an instruction is looked at ever more rarely. A large model's update fits twice."""
_MOST_PATHS = 4096

_blend_at = lru_cache(maxsize=4096)(lambda instruction: blend_in(node_of(instruction)))


@dataclass(slots=True)
class _FirstBlend:
    """The first tensor that a call path has blended with itself."""

    record: weakref.ref[StorageRecord]
    region: Region
    source: int
    """The `id` of its other operand, which stays the same where an assignment to `.data` replaces the memory."""


class SelfBlend(SharingCheck):
    """Compares the operands of each statement that has the form of a moving average's update."""

    needs = (ParameterPlacements,)
    before_call_names = (
        _UPDATES | {FOREACH + name for name in _UPDATES} | {"__iadd__", "__isub__", "__setitem__", "add", "data="}
    )

    def __init__(self, reporter: Reporter, placements: ParameterPlacements) -> None:
        super().__init__(reporter)
        self._placements = placements
        self._visits: Counter[Instruction] = Counter()
        self._paths: dict[tuple[Instruction, ...], _FirstBlend | None] = {}  # None once it has blended two tensors

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        instruction = site.library or site.instruction
        is_pytorchs = instruction.code.co_filename.startswith((TORCH_FOLDER, OUR_FOLDER))
        blend = _blend_at(instruction) if site.is_direct else None
        if is_pytorchs or (site.is_direct and not blend):
            return None
        # Only a blend that scales first is a bug for a part of a model, and the call may not get that part itself.
        is_hidden = blend and blend.scales_first and blend.sources[0] not in operands_of(node_of(instruction))
        return Interest(_MOST_APART if is_hidden else FIRST_CALLS, situations.ALIASED)

    def before_call(self, call: Call) -> None:
        written = call.receiver if call.name == "data=" else call.target
        instruction = call.site.library or call.site.instruction
        if written is None:
            return
        self._visits[instruction] += 1
        if not is_due(self._visits[instruction], _MOST_VISITS):
            return
        targets, given = list(tensors_in(written)), list(tensors_in(call.args[1:2]))
        if not call.site.is_direct and not any(map(have_same_elements, targets, given)):
            return  # which spares reading a library's source
        if (blend := _blend_at(instruction)) and targets:
            self._check(call, instruction, blend, targets, given)

    def _check(self, call: Call, at: Instruction, blend: Blend, targets: list[Tensor], given: list[Tensor]) -> None:
        stack = frames_from(at)
        path, variables = call_path(stack), Variables(stack[0])
        values = [(node, variables.value_of(node)) for node in blend.sources]
        if values[0][1] is None and call.name not in ("add", "data="):
            values[0] = blend.sources[0], given  # such as `list(model.parameters())`, which cannot be looked up
        for node, value in values:
            sources = list(tensors_in(value)) if is_tensor(value) or type(value) in (list, tuple) else []
            same = list(map(have_same_elements, targets, sources))
            if same and (any(same) if blend.scales_first else all(same)):
                self.keep_listening()
                target, source = targets[same.index(True)], sources[same.index(True)]
                if blend.scales_first or self._is_repeated(path, target, source):
                    self._report(call, blend, node, variables.value_of(blend.target), source, stack)
                return
        if len(self._paths) < _MOST_PATHS or path in self._paths:
            self._paths[path] = None

    def _is_repeated(self, path: tuple[Instruction, ...], target: Tensor, source: Tensor) -> bool:
        """Whether this path has come back to its first tensor, and has blended nothing but tensors with themselves.

        An average may well start as the first value itself, and two networks may have a part in common. To blend those
        changes nothing, and does no harm.
        """
        record = record_of(target)
        if record is None or (path not in self._paths and len(self._paths) >= _MOST_PATHS):
            return False
        if path not in self._paths:
            self._paths[path] = _FirstBlend(weakref.ref(record), Region.of(target), id(source))
            return False
        first = self._paths[path]
        if first is None or first.region != Region.of(target):
            return False
        return first.record() is record or (first.source == id(source) and is_weight(source))

    def _report(self, call: Call, blend: Blend, node: ast.expr, target: Any, source: Tensor, stack: list[Any]) -> None:
        names = f"`{quote(blend.target)}` and `{quote(node)}`"
        label = f"this makes no copy, so {names} are one memory"
        effect = "so this blends a tensor with itself"
        if blend.scales_first:
            effect = f"so this scales `{quote(node)}` too, and then adds the result to itself"
        are_two_parameters = target is not source and all(type(each) is Parameter for each in (target, source))
        later = self._placements.of_last(record_of(source), id(target), id(source)) if are_two_parameters else None
        if later and (marked := marked_at(later.site)):
            self.report(*marked, label, call.site, effect)
            return
        path = call_path(stack)
        routes = route_in(blend.target, path), route_in(node, path)
        suspects = missing_copies(*routes)
        if not suspects:
            self.report(None, "", "", call.site, f"{names} are one memory, {effect}", is_hint=not blend.scales_first)
            return
        (hop, origin), *rest = suspects
        copy = _copy_for(hop, origin, Variables(stack[hop.depth]).value_of(hop.node), source)
        # A blend that changes nothing may be meant: where the average is switched off, or a goal is the position.
        is_one_name = isinstance(hop.node, ast.Name | ast.Attribute) and is_reference(origin) and copy == "clone"
        is_hint = not blend.scales_first and (is_copied_elsewhere(hop) or (is_one_name and not is_weight(source)))
        rivals = [each for _, each in rest if each is not origin]
        self.report(origin, copy, label, call.site, effect, rivals=rivals, is_hint=is_hint)


def _copy_for(hop: Hop, origin: ast.expr, held: object, source: Tensor) -> Copy:
    """`held` is what the hop's variable or attribute has now, if that is known."""
    is_of_tensor = (
        is_tensor(held) or isinstance(origin, ast.ListComp | ast.DictComp) or origin in items_put_in(hop.node)
    )
    if is_listing(origin) or (held is not None and not is_of_tensor):
        return "deepcopy"
    if not is_of_tensor and isinstance(hop.node, ast.Name | ast.Attribute):
        return ""
    return "detached clone" if is_weight(source) and source.requires_grad else "clone"
