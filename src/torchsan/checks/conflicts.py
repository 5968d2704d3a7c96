"""The base of the checks that explain why a saved tensor is not what it was."""

from __future__ import annotations

from typing import ClassVar

from torchsan.checks.base import Check, Reporter
from torchsan.checks.steps import Steps, TakenStep
from torchsan.trace.private import running_node
from torchsan.undo.conflicts import Conflict, ConflictListener


class ConflictCheck(Check, ConflictListener):
    """A check that is asked to `explain` each conflict, together with the optimizer's step behind it, if any."""

    needs: ClassVar[tuple[type[Check], ...]] = (Steps,)

    def __init__(self, reporter: Reporter, steps: Steps) -> None:
        super().__init__(reporter)
        self._steps = steps

    def explain(self, conflict: Conflict, step: TakenStep | None) -> None:
        """File a finding if the conflict is of this kind. `step` is the one that changed the tensor, if any did."""
        raise NotImplementedError

    def on_conflict(self, conflict: Conflict) -> None:
        self.explain(conflict, self._steps.since(conflict.save, running_node()))


def is_unchecked(conflict: Conflict) -> bool:
    """Whether the values changed where PyTorch's version check cannot see it."""
    return conflict.changed is not None and not conflict.save.is_bookkeeping
