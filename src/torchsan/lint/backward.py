"""What a backward pass does to autograd's graph, and where PyTorch stops it."""

from collections.abc import Iterator, Sequence

from torchsan.lint.events import Backward, ChangedSave, Listener
from torchsan.lint.state import ProgramState
from torchsan.lint.values import GraphNode, SavedTensor


def propagate(state: ProgramState, backward: Backward, *, frees: bool) -> None:
    """Walk the graph as autograd would. Only the first error is emitted, since PyTorch raises there."""
    passed = list(walk(state, [root.history.node for root in backward.roots if root.history.node]))
    for node, entry in passed:
        if node.freed and node.has_buffers and state.reaches(node.freed):
            state.emit(Listener.on_freed_graph, backward, entry or node, node.freed)
            break
        if any(_unpacking_raises(state, backward, node, save) for save in node.saves):
            break
    for node, _ in passed:
        node.passed = backward.point
        if frees and not node.freed:
            node.freed = backward.point
        if node.leaf:
            node.leaf.storage.has_grad = node.leaf.storage.ever_had_grad = True
    state.emit(Listener.after_backward, backward, [node for node, _ in passed])


def walk(state: ProgramState, roots: Sequence[GraphNode]) -> Iterator[tuple[GraphNode, GraphNode | None]]:
    """Each node behind the roots, with the first node on the way there that an earlier backward had passed."""
    seen = set()
    stack: list[tuple[GraphNode, GraphNode | None]] = [(root, None) for root in roots]
    while stack:
        node, entry = stack.pop()
        if node in seen or not (node.leaf or state.reaches(node.point)):
            continue
        seen.add(node)
        entry = entry or (node if node.passed else None)
        yield node, entry
        stack += [(before, entry) for before in node.inputs if not (node.is_unknown_call and before.passed)]


def _unpacking_raises(state: ProgramState, backward: Backward, node: GraphNode, save: SavedTensor) -> bool:
    later = [write for write in save.tensor.storage.writes[save.version :] if state.reaches(write.point)]
    writes = [write for write in later if write.point.branch.goes_with(node.point.branch)]
    # Each `.data` has a version counter of its own, and NumPy has none.
    counted = next((write for write in writes if write.target.untracked is save.tensor.untracked), None)
    if writes:
        with state.maybe(save.doubt):
            state.emit(Listener.on_changed_save, ChangedSave(backward, node, save, writes, counted))
    return counted is not None and not save.doubt
