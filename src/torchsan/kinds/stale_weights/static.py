"""Finds optimizer steps that change weights that backward still needs."""

from torchsan.kinds.stale_weights import KIND
from torchsan.lint.events import ChangedSave
from torchsan.lint.rule import Rule, saved_and_needed

_ADVICE = "finish every backward through these weights before the step, or run the forward pass again after it"


class StaleWeights(Rule):
    """Reports the step at which a later backward raises."""

    kind = KIND
    triggers = ("backward(",)

    def on_changed_save(self, change: ChangedSave) -> None:
        if (step := change.counted) and step.operation == "step":
            message = "this step changes weights that backward still needs"
            also = saved_and_needed(change)
            self.found(step.point, "updates the weights in place", message=message, also=also, help=[_ADVICE])


RULES = [StaleWeights]
