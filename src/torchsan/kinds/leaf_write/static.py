"""Finds writes to a leaf that requires grad."""

from torchsan.kinds.leaf_write import KIND
from torchsan.kinds.leaf_write.cures import CREATED, Circumstances, help_for, label_for
from torchsan.lint.events import Refusal
from torchsan.lint.rule import Rule, related
from torchsan.lint.tracking import tensors_in
from torchsan.lint.values import InPlaceOp, ProgramPoint


class LeafWrite(Rule):
    """Explains the refusal, and names the line that made the leaf."""

    kind = KIND

    def write_refused(self, write: InPlaceOp, reason: Refusal) -> None:
        if reason != "leaf":
            return
        target, node = write.target, write.point.linked_node
        others = [each for each in tensors_in(write.sources) if each.storage is not target.storage]
        leaf = target.history.node and target.history.node.leaf
        facts = Circumstances(
            write.operation,
            is_parameter=target.is_parameter,
            is_view=leaf is not target and not target.storage.members,
            has_graph=any(each.history.grad for each in others),
            is_in_forward=write.layer is not None or _is_in_forward(write.point),
            has_seen_backward=target.storage.ever_had_grad,
        ).facts(node)
        also = related("created", CREATED, target.history.leaf)
        self.found(write.point, label_for(facts), also=also, help=help_for(node, facts, write.module), facts=facts)


def _is_in_forward(point: ProgramPoint | None) -> bool:
    """Whether calling a module has led here."""
    while point is not None:
        function = point.frame.function
        if function and function.owner and getattr(function.node, "name", None) in ("forward", "__call__"):
            return True
        point = point.frame.caller
    return False


RULES = [LeafWrite]
