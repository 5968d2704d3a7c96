"""Finds training steps that change weights that backward still needs."""

from torchsan.kinds.saved_overwritten.static import is_step, overwrite_of, places_of
from torchsan.kinds.stale_weights import KIND
from torchsan.kinds.stale_weights.wording import CALLS_THE_STEP, FORWARD, WrongOrder, first_call_apart
from torchsan.lint.events import ChangedSave
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import ProgramPoint


class StaleWeights(Rule):
    """Reports the step at which a later backward raises."""

    kind = KIND
    triggers = ("backward(",)

    def on_changed_save(self, change: ChangedSave) -> None:
        if not (step := change.counted) or not is_step(change, step):
            return
        forward, earlier = _outermost_module_call(change.node.point), change.node.passed
        to_step, to_backward = _calls_to(step.point), _calls_to(change.backward.point)
        caller = to_step.get(first_call_apart([*to_step], [*to_backward]), step.point)
        order = WrongOrder(
            (forward or change.node.point).quote(),
            caller.quote() if step.operation == "step" else "",
            change.backward.point.quote(),
            is_carried=earlier is not None and [*_calls_to(earlier)] == [*to_backward],
        )
        also = related("forward", FORWARD, forward)
        if caller.node is not step.point.node:
            also += related("written", CALLS_THE_STEP, caller)
        self.found(
            step.point,
            "updates the weights in place",
            facts=overwrite_of(change, step).facts,
            also=places_of(change) + also,
            notes=order.notes(),
            help=order.help(),
        )


def _calls_to(point: ProgramPoint) -> dict[object, ProgramPoint]:
    """The point and the calls that led to it, innermost first, by their nodes."""
    return {point.node: point, **(_calls_to(point.frame.caller) if point.frame.caller else {})}


def _outermost_module_call(point: ProgramPoint) -> ProgramPoint | None:
    call, frame = None, point.frame
    while frame.caller is not None:
        if frame.function and frame.function.owner and getattr(frame.function.node, "name", None) == "forward":
            call = frame.caller
        frame = frame.caller.frame
    return call


RULES = [StaleWeights]
