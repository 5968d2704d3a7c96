"""torch.nn's layers, what every module can do, and optimizers."""

from dataclasses import replace

from torchsan import operators
from torchsan.lint import tensors, views
from torchsan.lint.autograd import (
    compute,
    make_leaf,
    record_write,
    unknown_result,
)
from torchsan.lint.events import Listener
from torchsan.lint.saves import Operands, is_text, requires_grad, save
from torchsan.lint.state import ProgramState
from torchsan.lint.tracking import inside, lose_track, tensors_in
from torchsan.lint.values import (
    KEYWORD_ONLY,
    CallArgs,
    Const,
    InPlaceOp,
    Instance,
    ListValue,
    Optimizer,
    ProgramPoint,
    StateDict,
    Tensor,
    Value,
    truth,
)
from torchsan.operators import Layer, Option, Result

_RETURNS_ITSELF = frozenset({"to", "cuda", "cpu", "float", "double", "half", "bfloat16", "train", "eval"})
_RECURRENT = ("RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell")
_DEFAULTS = {"affine": True, "elementwise_affine": True, "padding_mode": "zeros", "log_input": True, "beta": 1.0}


def layer(state: ProgramState, name: str, call: CallArgs) -> Value:
    """The result of `torch.nn.<name>(...)`."""
    module = Instance()
    module.layer, module.is_module, module.made = name, True, state.point(call.node)
    row = operators.layer(name)
    if row and row.result and (row := _with_options(row, call)):
        module.row = row
        if row.has_weights:
            module.attrs["weight"], module.attrs["bias"] = new_weight(module.made), new_weight(module.made)
        if row.inplace_position is not None:
            module.inplace = call.flag(row.inplace_position, "inplace")
            may_be_off = name.startswith("Dropout") and not truth(call.get(0, "p") or Const(0.5))
            if state.file.importer.sets_inplace or (module.inplace and may_be_off):
                module.inplace = None
    elif name == "Sequential":
        module.children = call.spread or ListValue(list(call.args), exact=call.complete)
    elif name == "ModuleList":
        given = call.get(0, "modules") or ListValue([])
        module.children = (
            replace(given, values=list(given.values)) if isinstance(given, ListValue) else ListValue([], False)
        )
    else:
        return unknown_result(state, call.values(), call.node)
    return module


def _with_options(row: Layer, call: CallArgs) -> Layer | None:
    """What still holds of a layer that is made with these arguments, if anything does."""
    changed = {option.name for option in row.unless if _is_changed(option, call)}
    if not changed:
        return row
    if "return_indices" in changed:
        return None
    if changed <= {"padding", "padding_mode"}:  # the convolution gets a padded copy
        return row._replace(saves=tuple(each for each in row.saves if each.what == "weight"))
    has_weights = row.has_weights and not changed & {"affine", "elementwise_affine"}
    return row._replace(has_weights=has_weights, saves=(), saves_if_contiguous=(), may_save=())


def _is_changed(option: Option, call: CallArgs) -> bool:
    given = call.get(KEYWORD_ONLY if option.position is None else option.position, option.name)
    if option.name == "padding":
        return is_text(given)
    if given is None:
        return not call.complete and option.name != "padding_mode"
    return not (isinstance(given, Const) and (given.value or None) == _DEFAULTS.get(option.name))


def new_weight(point: ProgramPoint) -> Tensor:
    weight = Tensor(True)
    weight.is_parameter = True
    return make_leaf(weight, point)


def opaque(point: ProgramPoint, *, has_weights: bool) -> Instance:
    """A module whose code is not followed."""
    module = Instance()
    module.is_module, module.made = True, point
    weight = module.attrs["<weights>"] = new_weight(point)
    if not has_weights:
        weight.history.grad = None
    return module


def _parallel(module: Instance) -> Instance:
    wrapper = Instance()
    wrapper.layer, wrapper.is_module, wrapper.made = "DataParallel", True, module.made
    wrapper.attrs["module"] = module
    return wrapper


def _normalised(module: Instance) -> Instance:
    module.has_computed_weight = True
    return module


WRAPPERS = {
    "DataParallel": _parallel,
    "DistributedDataParallel": _parallel,
    "spectral_norm": _normalised,
    "weight_norm": _normalised,
}
"""What torch.nn makes of a module that is given to these."""


def weights_of(module: Instance) -> list[Tensor]:
    return [value for value in inside(module, 8) if isinstance(value, Tensor) and value.is_parameter]


def forward(state: ProgramState, module: Instance, call: CallArgs) -> Value:
    """The result of calling a module."""
    name, source = module.layer, call.get(0, "input")
    if module.is_hooked:  # a hook may replace the input or the output
        return unknown_result(state, [module, *call.values()], call.node)
    if module.cls and (function := module.cls.method("__call__") or module.cls.method("forward")):
        return state.invoke(replace(function, bound=module), call)
    if name == "DataParallel" and isinstance(inner := module.attrs["module"], Instance):
        output = forward(state, inner, call)
        if isinstance(output, Tensor) and output.is_tensor:  # from several devices, it is gathered into a copy
            return views.view_or_copy(state, output, call.node)
        return unknown_result(state, [output], call.node, keeps_graph=True)
    if name == "Sequential" and module.children and module.children.in_order and source:
        children = module.children.values
        for child in children:
            if isinstance(child, Instance):
                source = forward(state, child, CallArgs(call.node, [source], is_inner=True))
            else:
                source = unknown_result(state, [source], call.node)
        return source if children else unknown_result(state, [source], call.node)
    if module.row and source:
        if not module.row.has_weights:
            return _weightless(state, module, module.row, source, call)
        if "weight" in module.attrs:
            return _weighted(state, module, module.row, source, call)
    return _unfollowed(state, module, call)


def _weightless(state: ProgramState, module: Instance, row: Layer, source: Value, call: CallArgs) -> Value:
    if row.result is Result.INPUT:
        return source
    operation = "relu6" if row.name == "ReLU6" else row.function or row.name
    if row.inplace_position is not None:
        return tensors.activation(state, operation, call, module.inplace, is_active=state.training, layer=module)
    if not isinstance(source, Tensor):
        return unknown_result(state, call.values(), call.node)
    state.mark_tensor(source)
    if row.result is not Result.NEW:
        return views.method(state, operation, source, CallArgs(call.node, [source, Const(1)])) or Tensor()
    if operation in ("mse_loss", "l1_loss") and len(call.args) >= 2:
        state.emit(Listener.on_comparison, call.args[0], call.args[1], call.node)
    operands: Operands = {**dict(enumerate(call.args)), 0: source}
    result = compute(state, operation, call.values(), call.node, row, operands)
    if result.history.grad is False and state.mode.grad is not False and (row.function is None or row.unless):
        result.history.grad = None  # an option may have given it weights
    return result


def _weighted(state: ProgramState, module: Instance, row: Layer, source: Value, call: CallArgs) -> Value:
    name, weight = row.name, module.attrs["weight"]
    if name == "Embedding":
        state.emit(Listener.on_index_argument, name, call, 0, "input")
    elif isinstance(source, Tensor) and name not in ("RNN", "GRU", "LSTM"):  # those take a PackedSequence too
        state.mark_tensor(source)
        state.emit(Listener.on_read, [source], name, call.node)
    operands: Operands = {**dict(enumerate(call.args)), 0: source, "weight": weight}
    # To the listeners the weights are only looked up, as in an embedding: the layer may fill them first.
    result = compute(state, "embedding", [*call.values(), *module.attrs.values()], call.node, row, operands)
    result.has_axes, result.contiguous = True, True if name in ("Linear", "Embedding") else None
    if name in _RECURRENT and not state.mode.autocast:
        _save_hidden_state(state, name, result, weight, call)
    if name in _RECURRENT and row.returns_tuple:
        hidden = [Tensor(True, history=result.history) for _ in range(2)]
        pair = ListValue([*hidden], is_tuple=True)
        return pair if name == "LSTMCell" else ListValue([result, pair if name == "LSTM" else hidden[0]], is_tuple=True)
    return ListValue([result, Tensor()], is_tuple=True) if row.returns_tuple else result


def _save_hidden_state(state: ProgramState, name: str, result: Tensor, weight: Value, call: CallArgs) -> None:
    """The table knows recurrent layers only as they are called without a state."""
    hidden = call.get(1, "hx")
    if hidden and any(map(requires_grad, tensors_in([hidden]))):
        save(state, result, weight, name, "weight")
    if hidden and name in ("RNNCell", "GRUCell") and requires_grad(weight):
        save(state, result, hidden, name)


def _unfollowed(state: ProgramState, module: Instance, call: CallArgs) -> Tensor:
    weights = weights_of(module)
    result = unknown_result(state, [*call.values(), *weights], call.node)
    lose_track(module)
    if state.mode.grad and any(map(requires_grad, weights)):
        result.history.grad = True
        if result.history.node and "<weights>" in module.attrs:
            result.history.node.has_buffers = True
        if "<weights>" in module.attrs and any(map(requires_grad, call.args)):
            save(state, result, module.attrs["<weights>"], "the module", "weight")
    return result


def method(state: ProgramState, module: Instance, name: str, call: CallArgs) -> Value | None:
    """The result of one of nn.Module's own methods, or None if it is no such method."""
    first = call.get(0)
    if name in ("parameters", "named_parameters"):
        weight = _every_weight(state, module, call)
        member = weight if name == "parameters" else ListValue([Tensor(), weight], is_tuple=True)
        return ListValue([member], exact=False)
    if name == "state_dict":
        state.effects += 1
        versions = {weight.storage: len(weight.storage.writes) for weight in weights_of(module)}
        lose_track(module)
        return StateDict(module, state.point(call.node), versions, state.last_backward, state.effects)
    if name == "load_state_dict":
        state.emit(Listener.before_load_state_dict, module, first, call.node)
        lose_track(module)
    elif name == "to_empty":
        state.emit(Listener.before_to_empty, module, call.node)
        return module
    elif name in ("register_buffer", "register_parameter", "add_module") and len(call.args) >= 2:
        if isinstance(first, Const) and isinstance(first.value, str):
            state.store(module.attrs, first.value, call.args[1])
        for tensor in tensors_in(call.args):
            tensor.storage.copied = None
        if module.children:
            module.children.in_order = False
    elif name == "requires_grad_":
        tensors.set_requires_grad(state, _every_weight(state, module, call), call.flag(0, "requires_grad", True), call)
        return module
    elif name == "zero_grad":
        _clear_grads(weights_of(module))
    elif name.startswith("register_") and name.endswith("hook"):
        module.is_hooked |= "state_dict" not in name
    elif name in _RETURNS_ITSELF:
        if name in ("train", "eval"):
            state.training = name == "train" and call.flag(0, "mode", default=True) is True
        return module
    else:
        return None
    return Const(None)


def _every_weight(state: ProgramState, module: Instance, call: CallArgs) -> Tensor:
    """One tensor that stands for each of the module's weights in turn."""
    if module.every_weight is None:
        module.every_weight = new_weight(module.made or state.point(call.node))
    weight = module.every_weight
    weight.storage.members = weights_of(module)
    if not weight.storage.members or not all(map(requires_grad, weight.storage.members)):
        weight.history.grad = None
    return weight


def optimizer(state: ProgramState, call: CallArgs) -> Optimizer:
    given = [value for value in inside(call.get(0, "params") or ListValue([])) if isinstance(value, Tensor)]
    weights = [weight for tensor in given for weight in tensor.storage.members or [tensor] if weight.history.leaf]
    for weight in weights:
        weight.storage.is_trained = True
        if weight.history.grad is None:  # of a module from elsewhere, which is here to be trained
            weight.history.grad = True
    return Optimizer(weights, fused=call.flag(KEYWORD_ONLY, "fused") is not False)


def optimizer_method(state: ProgramState, optimizer: Optimizer, name: str, call: CallArgs) -> Value:
    if name == "step":
        point = state.point(call.node)
        state.effects += 1
        for weight in optimizer.weights:
            if weight.storage.has_grad:
                target = Tensor(True, weight.storage)
                target.untracked = (point, "a fused step") if optimizer.fused else None
                record_write(InPlaceOp(point, "step", target, is_partial=False))
        state.emit(Listener.after_step, optimizer, point)
    elif name == "zero_grad":
        _clear_grads(optimizer.weights)
    return unknown_result(state, call.values(), call.node)


def _clear_grads(weights: list[Tensor]) -> None:
    for weight in weights:
        weight.storage.has_grad = False
