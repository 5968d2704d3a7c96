"""Finds writes to a leaf that requires grad."""

from torchsan.kinds.leaf_write import KIND
from torchsan.lint.events import Refusal
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import InPlaceOp
from torchsan.lint.write_help import new_tensor_advice


class LeafWrite(Rule):
    """Explains the refusal, and names the line that made the leaf."""

    kind = KIND

    def write_refused(self, write: InPlaceOp, reason: Refusal) -> None:
        if reason == "leaf":
            help = ["to change the values themselves, write inside `with torch.no_grad():`"]
            if not write.target.is_parameter:
                help.append(f"or, to differentiate through the change, {new_tensor_advice(write.point)}")
            also = related("created", "the leaf was made here", write.target.history.leaf)
            message = "this writes to a leaf that requires grad, or to a view of one"
            self.found(write.point, "autograd cannot record this", message=message, also=also, help=help)


RULES = [LeafWrite]
