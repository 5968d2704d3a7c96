"""What computing and writing do to memory and to autograd's graph."""

from collections.abc import Sequence

from torchsan.lint import tables
from torchsan.lint.events import Listener, Refusal
from torchsan.lint.state import ProgramState
from torchsan.lint.tracking import lose_track, tensors_in
from torchsan.lint.values import (
    AstNode,
    Cut,
    GraphNode,
    History,
    InPlaceOp,
    Instance,
    ProgramPoint,
    SavedTensor,
    Tensor,
    Value,
)


def new_tensor(state: ProgramState, node: AstNode, dtype: str | None = None) -> Tensor:
    """A new tensor without a graph."""
    tensor = Tensor(True)
    tensor.history.grad, tensor.dtype = False, dtype
    if state.mode.inference:
        tensor.storage.inference = state.point(node)
    return tensor


def make_leaf(tensor: Tensor, point: ProgramPoint) -> Tensor:
    history = tensor.history = History()
    history.grad, history.leaf, history.node = True, point, GraphNode(point, ())
    history.node.leaf = tensor
    return tensor


def compute(state: ProgramState, operation: str, operands: Sequence[Value], node: AstNode) -> Tensor:
    """The result of an out-of-place operation."""
    inputs = tensors_in(operands)
    result = new_tensor(state, node)
    state.emit(Listener.on_read, inputs, operation, node)
    if operation in tables.ELEMENTWISE:
        result.has_axes = any(tensor.has_axes for tensor in inputs)
        result.contiguous = all(tensor.contiguous for tensor in inputs) or None
    if operation in tables.MASKS:
        result.dtype = "bool"
    elif operation not in tables.INDICES:
        _record(state, result.history, operation, inputs, node)
        _save_for(state, operation, result, operands)
    return result


def unknown_result(
    state: ProgramState, operands: Sequence[Value], node: AstNode, *, keeps_graph: bool = False
) -> Tensor:
    """The result of code that is not followed. It probably depends on its operands."""
    result = Tensor()
    nodes = [tensor.history.node for tensor in tensors_in(operands) if tensor.history.node]
    for value in operands:
        lose_track(value)
    if nodes and state.mode.grad is not False:
        result.history.node = GraphNode(state.point(node), nodes)
        result.history.node.is_unknown_call = not keeps_graph
    return result


def _record(state: ProgramState, history: History, operation: str, inputs: Sequence[Tensor], node: AstNode) -> None:
    if state.mode.grad is False:
        return
    grads = [tensor.history.grad for tensor in inputs]
    history.grad = state.mode.grad if True in grads else None if None in grads else False
    if nodes := [tensor.history.node for tensor in inputs if tensor.history.node]:
        history.node = GraphNode(state.point(node), nodes)
        history.node.operation = operation


def save(state: ProgramState, result: Tensor, tensor: Value, operation: str, what: str = "input") -> None:
    node = result.history.node
    if node and result.history.grad and isinstance(tensor, Tensor) and tensor.is_tensor and not state.mode.protected:
        node.saves += (SavedTensor(tensor, len(tensor.storage.writes), operation, what),)
        node.has_buffers = True
        state.effects += 1


def _save_for(state: ProgramState, operation: str, result: Tensor, operands: Sequence[Value]) -> None:
    if not result.history.grad:
        return
    if result.history.node and operation in tables.HAS_BUFFERS:
        result.history.node.has_buffers = True
    if operation in tables.SAVES_RESULT:
        save(state, result, result, operation, "result")
    if (position := tables.SAVES_INDEX.get(operation, len(operands))) < len(operands):
        index = operands[position]
        if isinstance(index, Tensor) and index.dtype in ("int", "bool") and index.contiguous:
            save(state, result, index, operation, "mask" if index.dtype == "bool" else "indices")
    if state.mode.autocast:  # which saves converted copies
        return
    if operation in tables.SAVES_INPUT and requires_grad(operands[0]):
        save(state, result, operands[0], operation)
    elif operation in tables.SAVES_ALL:
        for tensor in operands[:2]:
            save(state, result, tensor, operation)
    elif operation in tables.SAVES_OTHER and len(operands) >= 2:
        for tensor, other in ((operands[0], operands[1]), (operands[1], operands[0])):
            if requires_grad(other) and not (operation in ("matmul", "linear") and may_be_refolded(tensor)):
                save(state, result, tensor, operation)


def may_be_refolded(value: Value) -> bool:
    """Whether matmul may have to copy it, to fold its leading axes into one."""
    if not isinstance(value, Tensor):
        return False
    is_matrix = value.shape is not None and len(value.shape) <= 2
    return not is_matrix and (value.contiguous is False or value.is_partial or value.expanded is not None)


def requires_grad(value: Value) -> bool:
    return isinstance(value, Tensor) and value.history.grad is True


def write(
    state: ProgramState,
    target: Tensor,
    operation: str,
    sources: Sequence[Value],
    node: AstNode,
    *,
    is_partial: bool = False,
    layer: Instance | None = None,
) -> Tensor:
    """An in-place operation."""
    event = InPlaceOp(state.point(node), operation, target, is_partial or target.is_partial, sources, layer)
    inputs = tensors_in(sources)
    others = [tensor for tensor in inputs if tensor.storage is not target.storage]
    state.emit(Listener.on_read, others, f"{operation}_", node)
    state.emit(Listener.before_write, event)
    if reason := _refusal(state, target):
        state.emit(Listener.write_refused, event, reason)
        return target
    record_write(event)
    history = target.history
    if operation == "copy" and target.is_parameter and not event.is_partial and not (state.mode.grad and history.grad):
        cut_graph(state, target.alias_of or target, sources, node, "parameter")
    if state.mode.grad is False or history.leaf or target.is_array:
        return target
    before = history.node
    _record(state, history, operation, [target, *inputs], node)
    if history.node and history.node is not before:
        history.node.origin = (before.origin or before.point) if before and not event.is_partial else None
        if operation in tables.SAVES_RESULT_IN_PLACE:
            save(state, target, target, operation, "result")
        elif operation in ("mul", "div") and inputs and before and inputs[0].storage is not target.storage:
            save(state, target, inputs[0], operation)
    return target


def _refusal(state: ProgramState, target: Tensor) -> Refusal | None:
    """Why PyTorch refuses a write to this tensor, if it does."""
    if target.untracked:
        return None
    leaf, made = target.history.leaf, target.storage.inference
    if made and not state.mode.inference and not target.alias_of and state.reaches(made):  # detach() lifts the ban
        return "inference"
    if state.mode.grad and leaf and target.history.grad and state.reaches(leaf):
        return "leaf"
    if state.mode.grad and target.unwritable and not state.mode.protected and state.reaches(target.unwritable[0]):
        return "view"
    return None


def record_write(event: InPlaceOp) -> None:
    for storage in (event.target.storage, *(weight.storage for weight in event.target.storage.members)):
        storage.writes += (event,)
        storage.unwritten = None


def cut_graph(state: ProgramState, copy: Tensor, sources: Sequence[Value], node: AstNode, form: str) -> None:
    """The copy takes the values of the sources, without their graphs."""
    histories = [tensor.history for tensor in tensors_in(sources)]
    nodes = [history.node if history.grad else history.detached_from for history in histories]
    originals = [original for original in nodes if original and not original.leaf]
    if originals:
        marker = GraphNode(state.point(node), [copy.history.node] if copy.history.node else [])
        marker.cut = Cut(marker.point, originals, form)
        copy.history.node = marker
