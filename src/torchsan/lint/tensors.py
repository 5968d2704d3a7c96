"""Tensor methods, and the functions of torch and torch.nn.functional, which share their names."""

import ast

from torchsan.lint import factories, saves, views
from torchsan.lint.autograd import compute, make_leaf, unknown_result, write
from torchsan.lint.backward import propagate
from torchsan.lint.events import Backward, Listener
from torchsan.lint.project import KNOWN_LIBRARIES
from torchsan.lint.state import ProgramState
from torchsan.lint.tracking import lose_track, tensors_in
from torchsan.lint.values import (
    KEYWORD_ONLY,
    Array,
    CallArgs,
    Class,
    Const,
    History,
    Imported,
    Instance,
    ListValue,
    Number,
    Tensor,
    Value,
    integer,
)
from torchsan.operators import Operator, Result, Write, operator
from torchsan.operators.spellings import FOREACH

TENSOR_ONLY = frozenset(
    [
        "unsqueeze",
        "permute",
        "contiguous",
        "masked_fill",
        "masked_scatter",
        "index_add",
        "index_copy",
        "index_fill",
        "index_put",
        "index_select",
        "scatter_add",
        "scatter_reduce",
        "addcmul",
        "addcdiv",
        "clamp",
        "clamp_min",
        "clamp_max",
        "view_as",
        "expand_as",
        "type_as",
        "new_zeros",
        "new_ones",
        "new_empty",
        "new_full",
        "unbind",
        "narrow",
        "numel",
        "detach_",
    ]
)
"""Methods that lists, dicts, strings, NumPy, pandas and modules do not have, so that their receiver is a tensor."""
# The first argument of these may be a number or a list.
_TAKES_OTHER_FIRST = ("pow", "float_power", "normal", "remainder", "xlogy", "cat", "concat", "concatenate")
# They define no objects that look like tensors.
_TENSOR_LIBRARIES = KNOWN_LIBRARIES | {"torchvision", "torchaudio", "einops"}
_TUPLE_WITH_DIM = ("max", "min", "median", "nanmedian")


def _writes(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and operator(name).write in (Write.FILL, Write.UPDATE)


def _computes(row: Operator) -> bool:
    """Whether it is known to return new tensors."""
    return row.result is Result.NEW or row.name == "einsum"


def _is_pointless_alone(name: str) -> bool:
    """Whether it changes no tensor, and only returns one."""
    row = operator(name)
    if name.endswith("_"):
        return False
    if row.has_twin or row.inplace_position is not None:
        return True
    return row.result in (Result.NEW, Result.VIEW, Result.VIEW_OR_COPY)


def _is_tensor_call(state: ProgramState, receiver: Tensor, name: str, call: CallArgs) -> bool:
    """Whether only a tensor could be the receiver of this call."""
    if isinstance(receiver.made_by, Class):
        return False
    if name in ("relu", "sigmoid", "softmax", "log_softmax"):  # `block.relu(x)` calls a layer
        return all(isinstance(value, Const) for value in call.values())
    if name == "detach":  # streams and finalizers have one too
        return not call.values() and not _is_statement(state, call)
    if name == "backward":
        return receiver.history.node is not None and not call.args
    if name in TENSOR_ONLY or (_writes(name) and "Tensor" in operator(name).in_place_namespaces):
        return True
    return receiver.history.grad is True and bool(operator(name).differentiable)


def method(state: ProgramState, receiver: Tensor, name: str, call: CallArgs) -> Value:
    if "inplace" in call.kwargs:  # no tensor method takes it
        return unknown_result(state, [receiver, *call.values()], call.node)
    if _is_tensor_call(state, receiver, name, call):
        state.mark_tensor(receiver)
    if name == "backward" and not receiver.is_tensor:  # as in `fabric.backward(loss)`
        return _backward(state, tensors_in(call.args[:1]), call)
    call = CallArgs(call.node, [receiver, *call.args], call.kwargs, call.complete)
    if not receiver.is_tensor:
        if name == "requires_grad_" and not call.flag(1, "requires_grad", default=True):
            state.may_have_frozen = True
        return unknown_result(state, call.values(), call.node, keeps_graph=0 in operator(name).differentiable)
    if name.startswith("new_"):
        return factories.make(state, name, call) or Tensor()
    if name in ("size", "dim", "numel", "stride", "element_size"):
        return Tensor() if name in ("size", "stride") and len(call.values()) == 1 else Number()
    if name in ("item", "tolist"):
        lose_track(receiver)
        return Number() if name == "item" else Tensor()
    if name == "backward":
        return _backward(state, [receiver], call)
    if name in ("requires_grad_", "detach_"):
        set_requires_grad(state, receiver, name != "detach_" and call.flag(1, "requires_grad", default=True), call)
        return receiver
    if _is_statement(state, call) and _is_pointless_alone(name):
        _drop_result_of_method(state, receiver, name, call)
    if name == "where" and len(call.args) >= 2:
        call.args[:2] = call.args[1], receiver
    return apply(state, name, call)


def _drop_result_of_method(state: ProgramState, receiver: Tensor, name: str, call: CallArgs) -> None:
    """Other objects borrow the names of tensor methods, and may change in place. So it matters who made this one."""
    assert isinstance(call.node, ast.Call)
    maker = receiver.made_by and state.file.importer.resolve(receiver.made_by)
    if isinstance(maker, Class):
        return
    doubt = ""
    if isinstance(maker, Imported) and maker.name.partition(".")[0] not in _TENSOR_LIBRARIES:
        doubt = f"this holds if `{maker.name}` returns a tensor"
    with state.maybe(doubt):
        state.emit(Listener.on_dropped_result, call.node, name, receiver, is_method=True)


def function(state: ProgramState, name: str, call: CallArgs) -> Value:
    """`torch.<name>(...)` or `F.<name>(...)`."""
    if "out" in call.kwargs:
        target = call.kwargs["out"]
        sources = [value for value in call.values() if value is not target]
        if isinstance(target, Tensor) and target.is_tensor:
            return write(state, target, "out", sources, call.node, is_partial=True)
        return unknown_result(state, call.values(), call.node)
    if (made := factories.make(state, name, call)) is not None:
        return made
    if name.startswith(FOREACH) and (parts := _per_tensor(call)) and _writes(name.removeprefix(FOREACH)):
        for part in parts:
            apply(state, name.removeprefix(FOREACH), part)
        return Tensor()
    if name == "backward":
        return _backward(state, tensors_in(call.args[:1]), call)
    if name in ("equal", "allclose", "dist") and len(call.args) >= 2:
        state.emit(Listener.on_comparison, call.args[0], call.args[1], call.node)
    if name in ("where", "nonzero") and len(call.args) == 1 and (name == "where" or call.kwargs):
        lose_track(call.args[0])
        return ListValue([_indices(state, call)], exact=False, is_tuple=True)
    if name == "embedding" and isinstance(call.get(0), ListValue | Array):  # torch's own takes the weight first
        state.emit(Listener.on_index_argument, name, call, 0, "input")
    first, row = call.get(0), operator(name)
    takes_tensor = name not in _TAKES_OTHER_FIRST and not name.endswith("stack") and not name.startswith("special_")
    if isinstance(first, Tensor) and takes_tensor and (0 in row.differentiable or name == "embedding"):
        state.mark_tensor(first)
    if row.inplace_position is not None and not name.endswith("_"):
        inplace = call.flag(row.inplace_position, "inplace")
        return activation(state, name, call, inplace, is_active=call.flag(2, "training", default=True))
    is_update = row.has_twin and row.write is Write.UPDATE and not name.endswith("_")
    if _is_statement(state, call) and _is_pointless_alone(name) and isinstance(call.node, ast.Call):
        tensor = next(iter(tensors_in(call.args[:1])), None)
        if tensor is not None and (is_update or tensor.is_tensor):
            state.emit(Listener.on_dropped_result, call.node, name, tensor, is_method=False)
    return apply(state, name, call)


def _per_tensor(call: CallArgs) -> list[CallArgs]:
    """The ordinary calls that a foreach call stands for. There are none unless each item of its lists is known."""
    lists = [each for each in call.args if isinstance(each, ListValue)]
    if not lists or lists[0] is not call.args[0] or not all(each.exact and each.in_order for each in lists):
        return []
    count = min(len(each.values) for each in lists)
    columns = [each.values[:count] if isinstance(each, ListValue) else [each] * count for each in call.args]
    return [CallArgs(call.node, list(row), call.kwargs, call.complete) for row in zip(*columns, strict=True)]


def activation(
    state: ProgramState,
    name: str,
    call: CallArgs,
    inplace: bool | None,
    *,
    is_active: bool | None,
    layer: Instance | None = None,
) -> Value:
    """A function or layer that takes `inplace`. Dropout acts only if `is_active`."""
    source = call.get(0, "input")
    if not isinstance(source, Tensor):
        return unknown_result(state, call.values(), call.node)
    state.mark_tensor(source)
    if inplace is False and _is_statement(state, call) and isinstance(call.node, ast.Call):
        state.emit(Listener.on_dropped_result, call.node, name, source, is_method=False)
    drops_in_place = inplace and is_active and name.startswith("dropout")
    if inplace is None or (operator(name).result is Result.VIEW_OR_COPY and not drops_in_place):
        return views.view_or_copy(state, source, call.node)
    if inplace:
        return write(state, source, name, [], call.node, layer=layer)
    return compute(state, name, [source], call.node)


def apply(state: ProgramState, name: str, call: CallArgs) -> Value:
    """An operation whose first argument is the tensor."""
    first, node = call.get(0), call.node
    plain, row = name.removesuffix("_"), operator(name)
    if row.index_position == 2 and "int64" in row.index_dtypes and call.complete:
        state.emit(Listener.on_index_argument, plain, call, 2, "index")
    if isinstance(first, Tensor):
        if name != plain:
            if _writes(name):
                state.mark_tensor(first)
                return write(state, first, plain, call.values()[1:], node, is_partial=_is_scattered(plain))
            _forget_layout(first)
            return unknown_result(state, call.values(), node)
        if first.is_tensor and (shared := views.method(state, name, first, call)) is not None:
            return shared
    if name in _TUPLE_WITH_DIM:
        if (
            name in ("max", "min")
            and len(call.values()) == 2
            and isinstance(call.get(1), Tensor)
            and tensors_in(call.args)[-1].is_tensor
        ):
            name = f"{name}imum"
            row = operator(name)
        elif isinstance(call.get(1, "dim"), Const | Number):
            row = row._replace(returns_tuple=True, saves=(), may_save=())
        elif len(call.values()) != 1:
            return unknown_result(state, call.values(), node)
    if name == "nonzero" and not call.kwargs:
        if call.args:
            lose_track(call.args[0])
        return _indices(state, call)
    may_return_more = any(keyword.startswith("return_") for keyword in call.kwargs) or name.startswith("unique")
    is_known = (
        row.differentiable or row.dtype or name in ("einsum", "bincount", "bucketize", "searchsorted", "multinomial")
    )
    if not call.args or not _computes(row) or not is_known or may_return_more or name != plain:
        return unknown_result(state, call.values(), node)
    if name in ("sub", "mse_loss", "l1_loss") and len(call.args) >= 2:
        state.emit(Listener.on_comparison, call.args[0], call.args[1], node)
    result = compute(state, name, call.values(), node, saves.for_call(row, call), saves.operands_of(row, call))
    if row.returns_tuple:
        return ListValue([result], exact=False, is_tuple=True, first=result)
    if name == "clone" and isinstance(first, Tensor):
        result.dtype, result.shape = first.dtype, first.shape
        result.history.detached_from = first.history.detached_from
    elif name in ("cat", "stack", "argsort", "bincount"):
        result.has_axes = True
    elif _picks_per_row(name, call):
        result.has_axes, result.repeats = True, state.point(node)
    return result


def set_requires_grad(state: ProgramState, tensor: Tensor, wanted: bool | None, call: CallArgs) -> None:
    if not wanted and tensor.history.grad is None:
        state.may_have_frozen = True
    for each in (tensor, *tensor.storage.members):
        if wanted and each.history.grad is False:
            each.unwritable, each.storage.copied = None, None
            make_leaf(each, state.point(call.node))
        elif wanted and each.history.grad is None:
            each.history = History()  # a leaf or not, which is unknown
        elif not wanted:
            history = each.history if each.history.leaf else History()
            history.grad = False if wanted is False and each is tensor else None
            history.leaf = history.node = None
            each.history, each.unwritable = history, None


def _backward(state: ProgramState, roots: list[Tensor], call: CallArgs) -> Value:
    state.effects += 1
    state.mode = state.mode._replace(grad_doubt="")  # nobody calls backward with autograd off
    keeps = call.flag(2, "retain_graph") is not False or call.flag(3, "create_graph") is not False
    state.retained += keeps
    state.last_backward = state.point(call.node)
    if call.get(KEYWORD_ONLY, "inputs") is None:  # with it, autograd skips parts of the graph
        propagate(state, Backward(state.last_backward, roots), frees=not keeps)
    return Const(None)


def _picks_per_row(name: str, call: CallArgs) -> bool:
    """Whether it picks an index for each of several rows, so that two may pick the same."""
    if name in ("argmax", "argmin"):
        return (integer(call.get(1, "dim")) or 0) >= 1
    return name in ("bucketize", "searchsorted") and all(tensor.has_axes for tensor in tensors_in(call.args))


def _indices(state: ProgramState, call: CallArgs) -> Tensor:
    result = compute(state, "argsort", [], call.node)
    result.dtype, result.has_axes = "int", True
    return result


def _forget_layout(tensor: Tensor) -> None:
    """After `resize_`, `t_`, `set_` or another in-place method that is not followed."""
    tensor.shape = tensor.contiguous = tensor.unit_axis = tensor.expanded = tensor.sliced = tensor.transposed = None
    tensor.has_axes = False


def _is_scattered(operation: str) -> bool:
    return operation.startswith(("masked", "index", "scatter", "put", "fill_diagonal"))


def _is_statement(state: ProgramState, call: CallArgs) -> bool:
    statement = state.statement
    is_dropped = isinstance(statement, ast.Expr) and statement not in state.file.displayed
    return is_dropped and getattr(statement, "value", None) is call.node and not call.is_inner
