"""Finds writes to views that autograd cannot follow."""

from torchsan.kinds.view_write import KIND
from torchsan.lint.events import Refusal
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import InPlaceOp
from torchsan.lint.write_help import new_tensor_advice


class ViewWrite(Rule):
    """Explains the refusal, and names the line that made the view."""

    kind = KIND

    def write_refused(self, write: InPlaceOp, reason: Refusal) -> None:
        if reason == "view" and write.target.unwritable:
            view, how = write.target.unwritable
            other = "outside no_grad" if "no_grad" in how else "by indexing, which gives one view at a time"
            help = [new_tensor_advice(write.point), f"or take the view {other}"]
            message = "this writes to a view that autograd cannot follow"
            self.found(write.point, "written here", message=message, also=related("created", how, view), help=help)


RULES = [ViewWrite]
