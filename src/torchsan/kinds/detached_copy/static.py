"""Finds copies that cut the graph, so that their source is never trained."""

from collections import Counter
from collections.abc import Sequence

from torchsan.kinds.detached_copy import KIND
from torchsan.lint.backward import walk
from torchsan.lint.events import Backward
from torchsan.lint.rule import FunctionText, Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import GraphNode, ProgramPoint, Tensor


class DetachedCopy(Rule):
    """Collects the cuts that feed a loss, and reports those whose source no backward reaches."""

    kind = KIND
    triggers = ("backward(", "tensor([")

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._cuts: list[tuple[GraphNode, ProgramPoint]] = []  # each with the backward that reached it

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        return super().may_fire(function) or (function.is_forward and "Parameter(" in function.text)

    def after_backward(self, backward: Backward, nodes: Sequence[GraphNode]) -> None:
        if not self.state.mode.expects_error:
            sums = _summands(backward.roots)
            cuts = [node for node in nodes if node.cut and (node.cut.form != "list" or node in sums)]
            self._cuts += [(node, backward.point) for node in cuts]
        if backward.is_assumed:
            self._judge(times=1)

    def at_end(self) -> None:
        self._judge(times=2)

    def _judge(self, *, times: int) -> None:
        """Report each cut that fed a loss this many times, while its original was never trained."""
        cuts = {node: point for node, point in self._cuts if node.cut and point.branch.lies_in(node.cut.point.branch)}
        counts = Counter(node.cut.point.node for node in cuts if node.cut)
        for node, needed in cuts.items():
            cut = node.cut
            if not cut or counts[cut.point.node] < times or any(original.passed for original in cut.originals):
                continue
            weights = [before.leaf for before, _ in walk(self.state, cut.originals) if before.leaf]
            starved = [weight for weight in weights if not weight.storage.ever_had_grad]
            if times > 1:
                starved = [weight for weight in starved if weight.storage.is_trained]
            if cut.form == "list":
                advice = "join the tensors with `torch.stack(...)`, which keeps their graphs"
            elif starved and (cut.form == "parameter" or times > 1):
                advice = (
                    "use the computed tensor itself; only the weights that it is computed from need to be Parameters"
                )
            else:
                continue
            also = related("created", "no gradient comes back to this", cut.originals[0].point)
            also += related("needed", "only the copy reaches the loss", needed)
            message = "this copy cuts the graph, so what it was computed from is not trained"
            self.found(cut.point, "keeps the values and drops their history", message=message, also=also, help=[advice])


def _summands(roots: Sequence[Tensor]) -> set[GraphNode]:
    """The nodes that are added into the loss as they are, not used as a target or a weight."""
    found, stack = set(), [root.history.node for root in roots if root.history.node]
    while stack:
        node = stack.pop()
        if node not in found and not node.saves and node.operation in ("add", "sum", "mean", "mul", "div", "clone"):
            stack += node.inputs
        found.add(node)
    return found


RULES = [DetachedCopy]
