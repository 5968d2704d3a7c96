"""A holder of a written tensor, and whether a running call reads by way of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import FrameType

from torch import Tensor

from torchsan.checks.base import location_of, related
from torchsan.findings.finding import Related
from torchsan.kinds.mutated_input import cures
from torchsan.kinds.mutated_input.old_values import OldValues
from torchsan.kinds.mutated_input.victims import Victim, When
from torchsan.syntax.code import code_of
from torchsan.syntax.running import node_of
from torchsan.trace.context import is_in_module_call
from torchsan.trace.events import Call
from torchsan.trace.sites import CallSite, Instruction, frames
from torchsan.trace.storage_records import is_weight
from torchsan.trace.variables import FrameRef


@dataclass(eq=False)
class Suspect:
    """A holder that has not yet read what a write has done to its tensor."""

    victim: Victim
    site: CallSite
    old: OldValues
    module: str | None
    function: list[FrameRef] = field(default_factory=list)
    """The holder's function. Without it, any read counts."""
    callee: FrameRef | None = None
    """What that function was calling. The reads in there are the writer's own."""
    needs_module: bool = False
    """Whether only a read inside a module counts."""
    notes: list[str] = field(default_factory=list)

    def is_like(self, other: Suspect) -> bool:
        """Whether both stand for the same holder in the same function."""
        return self._key() == other._key()

    def _key(self) -> object:
        return [each.code for each in self.function], self.victim.name, self.victim.is_hint, self.victim.when

    def may_still_read(self) -> bool:
        victim = self.victim
        outlasts_the_call = victim.when is not When.THIS_CALL or victim.is_weight or victim.readers.returned is not None
        return not self.function or outlasts_the_call or not self.function[-1].has_ended

    def place_of_read(self, call: Call, tensor: Tensor, *, is_target: bool) -> Related | None:
        """None unless the call has got the tensor by way of this holder."""
        victim = self.victim
        here = related("read", cures.read_label(victim), call.site)[0]
        if victim.is_weight:
            return here if is_weight(tensor) else None
        if not self.function:
            return here if not is_target and (not self.needs_module or is_in_module_call(frames())) else None
        if (node := victim.readers.returned) is not None and self.function[-1].has_ended:
            return Related("read", cures.read_label(victim, is_returned=True), code_of(node).location(node))
        reader = self._running_reader()
        return Related("read", here.message, location_of(reader)) if reader else None

    def _running_reader(self) -> Instruction | None:
        """Where the holder's function stands, if that is one of the places that read by way of the holder."""
        for frame in frames():
            if self.callee is not None and self.callee.refers_to(frame):
                return None
            if any(frame.f_code is each.code for each in self.function) and self._counts_reads_in(frame):
                at = Instruction(frame.f_code, frame.f_lasti)
                if node_of(at) in self.victim.readers.nodes:
                    return at
        return None

    def _counts_reads_in(self, frame: FrameType) -> bool:
        if self.victim.when is When.THIS_CALL:
            return any(each.refers_to(frame) for each in self.function)
        return self.victim.when is When.ANY_CALL or self.function[-1].has_ended
