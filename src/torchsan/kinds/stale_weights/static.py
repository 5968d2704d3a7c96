"""Finds training steps that change weights that backward still needs."""

from torchsan.kinds.saved_overwritten.static import is_step, overwrite_of, places_of
from torchsan.kinds.stale_weights import FORWARD, KIND, REORDER
from torchsan.lint.events import ChangedSave
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import ProgramPoint


class StaleWeights(Rule):
    """Reports the step at which a later backward raises."""

    kind = KIND
    triggers = ("backward(",)

    def on_changed_save(self, change: ChangedSave) -> None:
        if (step := change.counted) and is_step(change, step):
            also = places_of(change) + related("forward", FORWARD, _outermost_module_call(change.node.point))
            facts = overwrite_of(change, step).facts
            self.found(step.point, "updates the weights in place", facts=facts, also=also, help=list(REORDER))


def _outermost_module_call(point: ProgramPoint) -> ProgramPoint | None:
    call, frame = None, point.frame
    while frame.caller is not None:
        if frame.function and frame.function.owner and getattr(frame.function.node, "name", None) == "forward":
            call = frame.caller
        frame = frame.caller.frame
    return call


RULES = [StaleWeights]
