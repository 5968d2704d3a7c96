"""Finds the write behind "modified by an inplace operation"."""

from torchsan.checks.base import Reporter
from torchsan.checks.conflicts import ConflictCheck, is_unchecked
from torchsan.checks.elements import Elements
from torchsan.checks.in_place_layers import InPlaceLayers
from torchsan.checks.steps import Steps, TakenStep
from torchsan.kinds.saved_overwritten import KIND, Facts
from torchsan.kinds.saved_overwritten.conflicts import COMPILED, facts_of, help_for, places_of, saved_label
from torchsan.kinds.saved_overwritten.cures import with_protect
from torchsan.kinds.saved_overwritten.unseen_saves import UnseenSave
from torchsan.undo.conflicts import Conflict
from torchsan.undo.log import Cause

_SPELT_OUT = {"softmax": "with exp and sum after subtracting the maximum", "norm": "with abs and sum for the 1-norm"}

_CAUTIOUS = "PyTorch is only cautious here: it counts the writes to a tensor and to all its views together"


class SavedOverwritten(ConflictCheck):
    """Takes the conflicts for which PyTorch raises, unless the write was a step."""

    kind = KIND
    needs = (Steps, InPlaceLayers)

    def __init__(self, reporter: Reporter, steps: Steps, layers: InPlaceLayers) -> None:
        super().__init__(reporter, steps)
        self._layers = layers

    def explain(self, conflict: Conflict, step: TakenStep | None) -> None:
        if conflict.error is None or step is not None or is_unchecked(conflict):
            return
        save = conflict.save
        cause = conflict.cause or (save.counter.last_cause if save.counter else None)
        if formula := conflict.tangent_formula:
            self._own_write(conflict, cause, formula)
            return
        if cause is None:
            self._unseen_write(conflict)
            return
        elements = _elements(conflict, cause)
        label, notes = f"overwrites {elements}", []
        if elements is not None and elements.amount == 0 and not cause.is_exact:
            # An earlier write was taken to touch it, so the ones after that were not looked at.
            elements = Elements(save.view_spec, None)
            label = f"may overwrite {elements}"
        elif elements is None and conflict.kept_in:
            label = f"replaces the values of {save.view_spec}"
        elif elements is None or elements.amount == 0:
            elements, label, notes = None, "touches none of the saved elements, but counts as a change", [_CAUTIOUS]
        self.found(
            cause.site,
            label,
            facts=facts_of(conflict, cause) | Facts(touched=elements is not None),
            also=places_of(conflict, cause) + self._layers.built_at(cause.module, cause.site),
            notes=[*notes, COMPILED] if cause.is_compiled else notes,
            help=help_for(conflict, cause),
            module=cause.module,
            picture=elements and elements.picture,
            error=conflict.error,
        )

    def _own_write(self, conflict: Conflict, cause: Cause | None, formula: str) -> None:
        """No copy by the program can help, since the tensor never leaves the call."""
        self.found(
            conflict.save.site,
            f"PyTorch's forward-mode formula for {conflict.saver} overwrites a tensor that it has just saved",
            facts=facts_of(conflict, cause),
            also=places_of(conflict, None, "intermediate result"),
            help=with_protect([f"spell {conflict.saver} out, {_SPELT_OUT[formula]}"]),
            error=conflict.error,
        )

    def _unseen_write(self, conflict: Conflict) -> None:
        note = "such a write comes from another thread, from foreign code, or from before the watch began"
        if conflict.save.record is None:
            note = "writes to sparse, nested, quantized, meta and wrapped tensors are not traced"
        self.found(
            conflict.save.site,
            saved_label(conflict),
            facts=facts_of(conflict, None) | Facts(unseen_write="untraced"),
            also=places_of(conflict, None),
            notes=[note],
            help=help_for(conflict, None),
            error=conflict.error,
        )


def _elements(conflict: Conflict, cause: Cause) -> Elements | None:
    if cause.view_spec is None or (conflict.cause is None and conflict.save.cause is None):
        return None
    return Elements.of_write(cause.view_spec.region, cause.selection, conflict.save.view_spec)


CHECKS = [SavedOverwritten, UnseenSave]
