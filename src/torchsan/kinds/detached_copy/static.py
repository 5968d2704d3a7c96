"""Finds copies that cut the graph, so that their source is never trained."""

from collections import Counter
from collections.abc import Sequence

from torchsan.kinds.detached_copy import BACKWARD, KIND, ORIGINAL
from torchsan.kinds.detached_copy.cures import Join, cures, help_for
from torchsan.lint.backward import walk
from torchsan.lint.events import Backward
from torchsan.lint.rule import FunctionText, Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import AstNode, CallArgs, Cut, GraphNode, ListValue, ProgramPoint, Tensor
from torchsan.syntax.nodes import callee_of, parent_of
from torchsan.syntax.operands import operands_of


class DetachedCopy(Rule):
    """Collects the cuts that feed a loss, and reports those whose source no backward reaches."""

    kind = KIND
    triggers = ("backward(", "tensor([")

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._cuts: list[tuple[GraphNode, ProgramPoint]] = []  # each with the backward that reached it
        self._detached_in: dict[GraphNode, AstNode] = {}  # the statement, for each graph that was detached
        self._lists: dict[AstNode, ListValue] = {}  # by the constructor that was given it

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        return super().may_fire(function) or (function.is_forward and "Parameter(" in function.text)

    def after_alias(self, alias: Tensor, point: ProgramPoint) -> None:
        if alias.history.detached_from:
            self._detached_in.setdefault(alias.history.detached_from, point.statement)

    def after_creation(self, tensor: Tensor, name: str, call: CallArgs) -> None:
        if isinstance(data := call.get(0, "data"), ListValue):
            self._lists[call.node] = data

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
            if not cut or counts[cut.point.node] < times:
                continue
            reached = [original.passed for original in cut.originals]
            if all(reached) if cut.form == "list" else any(reached):  # each item of a list may be a term of its own
                continue
            weights = [before.leaf for before, _ in walk(self.state, cut.originals) if before.leaf]
            untrained = [weight for weight in weights if not weight.storage.ever_had_grad]
            if times > 1:
                untrained = [weight for weight in untrained if weight.storage.is_trained]
            if cut.form == "list" or (untrained and (cut.form == "parameter" or times > 1)):
                also = related("created", ORIGINAL, cut.originals[0].point) + related("needed", BACKWARD, needed)
                self.found(cut.point, "backward stops here", also=also, help=self._help(cut))

    def _help(self, cut: Cut) -> list[str]:
        code, node, statement = cut.point.code, cut.point.node, cut.point.statement
        items = self._lists.get(node)
        join: Join | None = "stack" if items and _can_be_stacked(items, node) else None
        is_cut_here = all(self._detached_in.get(each, statement) is statement for each in cut.originals)
        rewrites = cures(code, node, join) if is_cut_here and (join or not items) else ()
        return help_for(node, rewrites, is_parameter=cut.form == "parameter", is_list=items is not None)


def _can_be_stacked(items: ListValue, constructor: AstNode) -> bool:
    """Stacked, items of shape [1] give a column where `torch.tensor` gives a row. Their sum or mean is the same."""
    tensors = [each for each in items.values if isinstance(each, Tensor) and each.history.grad]
    use = parent_of(parent_of(constructor))
    is_reduced = callee_of(use) in ("sum", "mean") and operands_of(use) == [constructor] and not use.keywords
    return len(tensors) == len(items.values) and (is_reduced or all(each.shape == () for each in tensors))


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
