"""Finds writes to views that autograd cannot follow."""

from torchsan.kinds.view_write import KIND, Facts
from torchsan.kinds.view_write.cures import CREATED, LABELS, help_for
from torchsan.lint.events import Refusal
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import InPlaceOp


class ViewWrite(Rule):
    """Explains the refusal, and names the line that made the view."""

    kind = KIND

    def write_refused(self, write: InPlaceOp, reason: Refusal) -> None:
        if reason != "view" or not write.target.unwritable:
            return
        view, how = write.target.unwritable
        facts = Facts(reason="split", is_base_written=False, is_evenly_split=False, is_weight_update=False)
        if "no_grad" in how:
            facts["reason"] = "no_grad"
        self.found(
            write.point,
            LABELS[facts["reason"]],
            also=related("created", CREATED[facts["reason"]], view),
            help=help_for(write.point.linked_node, view.linked_node, facts, write.module),
            facts=facts,
        )


RULES = [ViewWrite]
