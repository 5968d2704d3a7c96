"""What computing and writing do to memory and to autograd's graph."""

from collections.abc import Sequence

from torchsan.lint.events import Listener, Refusal
from torchsan.lint.saves import Operands, save_operands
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
    Tensor,
    Value,
)
from torchsan.operators import Layer, Operator, operator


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


def compute(
    state: ProgramState,
    operation: str,
    arguments: Sequence[Value],
    node: AstNode,
    row: Operator | Layer | None = None,
    operands: Operands | None = None,
) -> Tensor:
    """The result of an out-of-place operation. `row` and `operands` default to its row and its arguments in order."""
    inputs, facts = tensors_in(arguments), operator(operation)
    result = new_tensor(state, node)
    state.emit(Listener.on_read, inputs, operation, node)
    if facts.is_pointwise or operation in ("softmax", "log_softmax", "where"):
        result.has_axes = any(tensor.has_axes for tensor in inputs)
        result.contiguous = all(tensor.contiguous for tensor in inputs) or None
    if facts.dtype in ("bool", "int64"):
        result.dtype = "bool" if facts.dtype == "bool" else "int"
    elif not operation.startswith("bitwise"):
        row = row or facts
        operands = dict(enumerate(arguments)) if operands is None else operands
        _record(state, result.history, operation, inputs, node)
        if result.history.grad and not _is_differentiable(row, inputs, operands):
            result.history.grad = result.history.node = None
        if result.history.node:
            is_total = operation in ("mean", "sum") and len(arguments) == 1
            result.history.node.is_loss = is_total or operation.endswith("_loss") or "cross_entropy" in operation
        save_operands(state, row, result, operands, row.name if "weight" in operands else operation)
    return result


def _is_differentiable(row: Operator | Layer, inputs: Sequence[Tensor], operands: Operands) -> bool:
    """Whether a tensor that requires grad stands where the result is known to pass gradients back."""
    if row.name in ("einsum", "clone", "sum"):  # the last two also stand for a custom Function and Python's `sum`
        return True
    if "weight" in operands:  # a recurrent layer's state is not in the table
        return True
    passing = tensors_in([value for operand, value in operands.items() if operand in row.differentiable])
    placed = tensors_in(list(operands.values()))
    by_keyword = [tensor for tensor in inputs if tensor not in placed and row.differentiable]
    return any(tensor.history.grad for tensor in passing + by_keyword)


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
        with state.maybe(_doubt_about(state, reason, target)):
            state.emit(Listener.write_refused, event, reason)
        return target
    record_write(event)
    history = target.history
    if operation == "copy" and target.is_parameter and not event.is_partial and not (state.mode.grad and history.grad):
        cut_graph(state, target.alias_of or target, sources, node, "parameter")
    if state.mode.grad is False or history.leaf or target.is_array:
        return target
    before, had_grad = history.node, history.grad
    _record(state, history, operation, [target, *inputs], node)
    if history.node and history.node is not before:
        history.node.origin = (before.origin or before.point) if before and not event.is_partial else None
        row = operator(operation)
        if row.saves_in_place:
            old = Tensor()  # the target as it was, which is never saved itself
            old.history.grad = had_grad
            rest = [Tensor() if _shares_memory(source, target) else source for source in sources]
            row = row._replace(saves=row.saves_in_place, saves_if_contiguous=(), may_save=())
            save_operands(state, row, target, dict(enumerate([old, *rest])), operation)
    return target


def _shares_memory(value: Value, tensor: Tensor) -> bool:
    return isinstance(value, Tensor) and value.storage is tensor.storage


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


def _doubt_about(state: ProgramState, refusal: Refusal, target: Tensor) -> str:
    if refusal == "inference":
        return ""
    weights = [weight.storage for weight in target.storage.members or [target] if weight.is_parameter]
    if state.may_have_frozen and any(each.has_escaped and not each.is_trained for each in weights):
        return "this holds unless the weight has been frozen"
    return state.mode.grad_doubt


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
