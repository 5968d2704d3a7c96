"""Parameters that have had a gradient, and that nothing is known to update."""

from __future__ import annotations

from dataclasses import dataclass, field

from torch import Tensor

from torchsan.checks.parameter_histories import OptimizerOrigin, Origin
from torchsan.trace.private import version_of
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import record_of


class Suspect:
    """One such parameter, from its first gradient on. It outlives the parameter, and does not keep it alive."""

    def __init__(self, leaf: Tensor, origin: Origin, backward: CallSite) -> None:
        self.origin, self.backward, self.shape = origin, backward, tuple(leaf.shape)
        self.follows: OptimizerOrigin | None = None
        """An optimizer whose parameters compute what this one is applied to."""
        self.steps = 0
        """How many steps have come after a new gradient of it."""
        self._record, self._version, self._fills = record_of(leaf), version_of(leaf), origin.fills
        self._writes = self._record.writes if self._record else 0

    @property
    def is_untouched(self) -> bool:
        """False once anything may have updated it. Without a plain storage, that cannot be ruled out."""
        origin, record, leaf = self.origin, self._record, self.origin.leaf.get()
        if origin.is_tended or origin.fills != self._fills or record is None or record.writes != self._writes:
            return False
        is_same = leaf is None or (version_of(leaf) == self._version and record_of(leaf) is record)
        return is_same and record.exported_at is None


@dataclass
class Series:
    """The suspects that one call path makes, if it makes new ones as training goes on."""

    suspects: list[Suspect] = field(default_factory=list)
    optimizer: OptimizerOrigin | None = None
    steps: int = 0
    """How many steps of that optimizer have each followed the first gradient of new ones."""
