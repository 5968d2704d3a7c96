"""Finds the `expand` behind a write, since that is the line to edit."""

from __future__ import annotations

from dataclasses import dataclass, field

from torchsan.fix.trial.record import Line
from torchsan.fix.trial.recorder import Probe
from torchsan.source.location import Location
from torchsan.trace.events import ANY_WRITING_CALL, Call, tensors_in
from torchsan.trace.storage_records import existing_record, record_of


@dataclass
class Expansions:
    """For each line that wrote to an expanded tensor, where the tensor was expanded."""

    by_write: dict[Line, Location] = field(default_factory=dict)


class ExpansionProbe(Probe):
    """Marks the storage of each tensor that the program expands, and looks for the mark at each write."""

    before_call_names = frozenset({ANY_WRITING_CALL})
    after_call_names = frozenset({"expand", "expand_as", "broadcast_to"})

    def after_call(self, call: Call) -> None:
        if call.site.is_direct and (record := record_of(call.result)) is not None:
            record.listener_state[self] = call.site

    def before_call(self, call: Call) -> None:
        for record in map(existing_record, tensors_in(call.target)):
            if record is not None and self in record.listener_state:
                self.run.evidence(Expansions).by_write[self.line_of(call.site)] = self.location_of(
                    record.listener_state[self]
                )


PROBES = [ExpansionProbe]
