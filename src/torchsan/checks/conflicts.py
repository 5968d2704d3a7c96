"""The base of the checks that explain why a saved tensor is not what it was."""

from __future__ import annotations

from torchsan.checks.base import Check, Reporter
from torchsan.checks.steps import Steps, Update
from torchsan.undo import conflicts
from torchsan.undo.conflicts import Conflict


class ConflictCheck(Check):
    """Is told each time that backward asks for a saved tensor that has changed."""

    needs = (Steps,)

    def __init__(self, reporter: Reporter, steps: Steps) -> None:
        super().__init__(reporter)
        self._steps = steps

    def explain(self, conflict: Conflict, update: Update | None) -> None:
        """File a finding if the conflict is of this kind. `update` is the step that changed the tensor, if one did."""
        raise NotImplementedError

    def start(self) -> None:
        super().start()
        conflicts.observers.append(self._observe)

    def stop(self) -> None:
        super().stop()
        if self._observe in conflicts.observers:
            conflicts.observers.remove(self._observe)

    def _observe(self, conflict: Conflict) -> None:
        try:
            self.explain(conflict, self._steps.since(conflict.save))
        except Exception as error:
            self.on_fault(error)


def is_unchecked(conflict: Conflict) -> bool:
    """Whether the values changed where PyTorch's version check cannot see it."""
    return conflict.changed is not None and not conflict.save.is_bookkeeping
