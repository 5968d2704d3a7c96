"""Finds writes to inference tensors outside inference mode."""

from torchsan.kinds.inference_write import KIND, Facts
from torchsan.kinds.inference_write.cures import CREATED, LABEL, help_for
from torchsan.lint.events import Refusal
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import InPlaceOp


class InferenceWrite(Rule):
    """Explains the refusal, and names the line that made the tensor."""

    kind = KIND

    def write_refused(self, write: InPlaceOp, reason: Refusal) -> None:
        if reason == "inference" and (made := write.target.storage.inference):
            help = help_for(write.point.linked_node, made.linked_node, write.module)
            self.found(write.point, LABEL, also=related("created", CREATED, made), help=help, facts=Facts())


RULES = [InferenceWrite]
