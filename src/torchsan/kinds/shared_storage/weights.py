"""Two parameters that are both trained are one memory."""

from __future__ import annotations

import ast
import weakref

from torchsan.checks.base import Reporter
from torchsan.checks.parameter_origins import Origin, ParameterOrigins
from torchsan.kinds.shared_storage import Copy
from torchsan.kinds.shared_storage.base import SharingCheck, is_due
from torchsan.kinds.shared_storage.routes import is_reference
from torchsan.regions.region import Region
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.operands import makes_parameter
from torchsan.syntax.running import node_of
from torchsan.trace.events import Step
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import record_of

_FIRST_STEPS = 3


def marked_at(site: CallSite) -> tuple[ast.AST, Copy] | None:
    """What to copy, where `Parameter(x)`, `.data = x` or a library's call has put a parameter on memory in use."""
    node = node_of(site)
    if isinstance(node, ast.Assign):
        return node.value, "detached clone" if site.is_direct and is_reference(node.value) else ""
    if isinstance(node, ast.Call) and node.args and (makes_parameter(node) or callee_of(node) == "from_pretrained"):
        return node.args[0], "clone" if site.is_direct or is_reference(node.args[0]) else ""
    return (node, "") if node else None


class SharedWeights(SharingCheck):
    """Notes, on each storage, which parameters the first steps of each optimizer have updated there."""

    needs = (ParameterOrigins,)

    def __init__(self, reporter: Reporter, origins: ParameterOrigins) -> None:
        super().__init__(reporter)
        self._origins = origins
        self._steps: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()

    def after_step(self, step: Step) -> None:
        count = self._steps[step.instance] = self._steps.get(step.instance, 0) + 1
        if not is_due(count, _FIRST_STEPS):
            return
        for weight in step.updated:
            if (record := record_of(weight)) is None:
                continue
            # By region: the pieces of a flat buffer are apart, and a transpose is a tie that can only be meant.
            stepped: dict[Region, list[int]] = record.listener_state.setdefault(self, {})
            last = stepped.setdefault(Region.of(weight), [])
            if last[-1:] == [id(weight)]:
                continue
            other, has_alternated = last[-1] if last else None, last[:1] == [id(weight)]
            last[:] = [*last[-1:], id(weight)]
            origin = None if other is None else self._origins.of_last(record, id(weight), other)
            # A parameter that takes over from another is no second one.
            if origin and (origin.is_source_shared or has_alternated or other in set(map(id, step.updated))):
                self._report(origin, step.site)

    def _report(self, origin: Origin, step: CallSite) -> None:
        marked, copy = marked_at(origin.site) or (None, "")
        label = "this puts a second parameter on the memory of another"
        if origin.is_source_shared:
            label = "another parameter was made of this tensor, and a parameter copies nothing"
        effect = "so a step on either changes both"
        self.report(marked, copy, label, step, effect, is_hint=not origin.is_source_shared)
