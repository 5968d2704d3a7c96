"""Finds the write behind "modified by an inplace operation"."""

from __future__ import annotations

from typing import Any

from torchsan.checks.base import related
from torchsan.checks.conflicts import ConflictCheck, is_unchecked
from torchsan.checks.elements import Elements
from torchsan.checks.steps import Update
from torchsan.checks.write_help import PROTECT, out_of_place_help
from torchsan.kinds.saved_overwritten import KIND
from torchsan.kinds.saved_overwritten.unseen_saves import UnseenSave
from torchsan.kinds.saved_overwritten.wording import COMPILED, facts_of, keep_copy, places_of, saved_label
from torchsan.syntax.help import alternatives
from torchsan.undo.conflicts import Conflict, cures
from torchsan.undo.log import Cause


class SavedOverwritten(ConflictCheck):
    """Takes the conflicts for which PyTorch raises, unless the write was a step."""

    kind = KIND

    def explain(self, conflict: Conflict, update: Update | None) -> None:
        if conflict.error is None or update is not None or is_unchecked(conflict):
            return
        save = conflict.save
        cause = conflict.cause or (save.counter.last_cause if save.counter else None)
        if cause is None:
            message = "a tensor that backward still needs has changed, through a write that torchsan did not see"
            notes = ["such a write comes from another thread, from foreign code, or from before the watch began"]
            if save.record is None:
                notes = ["writes to sparse, nested, quantized, meta and wrapped tensors are not traced"]
            label = saved_label(conflict)
            also = related("saved", label, save.site) + related("needed", "needed here", conflict.needed_at)
            helps = cures(conflict.kept_in) if conflict.kept_in else [keep_copy(conflict)]
            details: dict[str, Any] = {"notes": notes, "help": helps, "error": conflict.error}
            self.found(save.site, label, message=message, also=also, **details)
            return
        elements = _elements(conflict, cause)
        message, label, notes = "this write changes a tensor that backward still needs", f"overwrites {elements}", []
        if elements is not None and elements.amount == 0 and not cause.is_exact:
            # An earlier write was taken to touch it, so the ones after that were not looked at.
            elements = Elements(save.view_spec, None)
            label = f"may overwrite {elements}"
        elif elements is None and conflict.kept_in:
            label = f"replaces the values of {save.view_spec}"
        elif elements is None or elements.amount == 0:
            elements = None
            message = "this write moves the version of a tensor that backward still needs"
            label = "touches none of the saved elements"
            notes = [
                "no write changed what was saved, so PyTorch's check is only cautious: "
                "all views of a tensor share one version"
            ]
        out_of_place = out_of_place_help(cause.site, cause.module)
        helps = alternatives(keep_copy(conflict), out_of_place, None if save.is_protected else PROTECT)
        self.found(
            cause.site,
            label,
            message=message,
            also=places_of(conflict),
            notes=notes + [COMPILED] * cause.is_compiled,
            help=cures(conflict.kept_in) if conflict.kept_in else helps,
            module=cause.module,
            picture=elements and elements.picture,
            facts=facts_of(conflict, cause) | {"touched": elements is not None},
            error=conflict.error,
        )


def _elements(conflict: Conflict, cause: Cause) -> Elements | None:
    if cause.view_spec is None or (conflict.cause is None and conflict.save.cause is None):
        return None
    return Elements.of_write(cause.view_spec.region, cause.selection, conflict.save.view_spec)


CHECKS = [SavedOverwritten, UnseenSave]
