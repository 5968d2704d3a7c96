"""Finds backward passes that enter a graph that an earlier one freed."""

from torchsan.kinds.stale_graph import KIND
from torchsan.lint.events import Backward
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import GraphNode, ProgramPoint


class StaleGraph(Rule):
    """Reports the tensor that carries the old graph into the new pass."""

    kind = KIND
    triggers = ("backward(",)

    def on_freed_graph(self, backward: Backward, entry: GraphNode, freed: ProgramPoint) -> None:
        needed = backward.point
        if freed.node is needed.node:
            advice = "carry over only the values, with `.detach()`, or compute this anew for each backward"
            also = related("needed", "frees that graph, and enters it again", needed)
        else:
            advice = (
                "add the losses and call backward once, or `.detach()` this where the second loss should not train it"
            )
            also = related("read", "this frees that graph", freed)
            also += related("needed", "and this enters it again", needed)
        message = "this tensor carries a graph that an earlier backward has freed"
        self.found(entry.origin or entry.point, "its graph is used twice", message=message, also=also, help=[advice])


RULES = [StaleGraph]
