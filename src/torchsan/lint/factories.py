"""Calls that make a tensor from nothing, or from plain data."""

from collections.abc import Sequence

from torchsan.lint.autograd import cut_graph, make_leaf, new_tensor
from torchsan.lint.events import Listener
from torchsan.lint.state import ProgramState
from torchsan.lint.tracking import lose_track, tensors_in
from torchsan.lint.values import KEYWORD_ONLY, Array, CallArgs, Const, ListValue, Number, Tensor, Value, integer
from torchsan.lint.views import alias, dtype_of

LEGACY_TYPES = {
    "Tensor": "float32",
    "FloatTensor": "float32",
    "DoubleTensor": "float64",
    "LongTensor": "int",
    "IntTensor": "int",
    "BoolTensor": "bool",
}
"""The constructors that take either sizes or data, with the dtype of each."""
_FACTORIES = ("zeros", "ones", "full", "rand", "randn", "empty", "eye", "linspace", "arange", "randperm", "randint")


def make(state: ProgramState, name: str, call: CallArgs) -> Tensor | None:
    """The result of `torch.<name>(...)` or `x.new_<...>(...)`, or None if that is no factory."""
    kind = name.removesuffix("_like").removeprefix("new_")
    if name in LEGACY_TYPES:
        tensor = _legacy(state, name, call)
    elif name in ("tensor", "as_tensor", "from_numpy"):
        tensor = _from_data(state, name, call)
    elif kind in _FACTORIES:
        tensor = _filled(state, kind, call) if kind == name else _like(state, name, call)
        device = call.kwargs.get("device")
        is_meta = isinstance(device, Const) and device.value == "meta"
        if kind == "empty" and 0 not in (tensor.shape or ()) and not is_meta and call.complete:
            tensor.storage.unwritten = state.point(call.node)
    else:
        return None
    if "dtype" in call.kwargs or not call.complete:
        tensor.dtype = dtype_of(call.kwargs.get("dtype"))
    wants_grad = call.flag(KEYWORD_ONLY, "requires_grad")
    if wants_grad:
        make_leaf(tensor, state.point(call.node))
    elif wants_grad is None:
        tensor.history.grad = None
    if name == "tensor" or name in LEGACY_TYPES:
        is_list = isinstance(call.get(0, "data"), ListValue)
        if is_list or wants_grad:
            cut_graph(state, tensor, call.args[:1], call.node, "list" if is_list and not wants_grad else "leaf")
    state.emit(Listener.after_creation, tensor, name, call)
    return tensor


def parameter(state: ProgramState, call: CallArgs) -> Tensor:
    data = call.get(0, "data")
    tensor = Tensor(True, data.storage if isinstance(data, Tensor) else None)
    tensor.is_parameter, tensor.storage.copied = True, None
    if isinstance(data, Tensor):
        tensor.shape, tensor.has_axes, tensor.contiguous = data.shape, data.has_axes, data.contiguous
    wants_grad = call.flag(1, "requires_grad", default=True)
    if wants_grad:
        make_leaf(tensor, state.point(call.node))
        cut_graph(state, tensor, call.args[:1], call.node, "parameter")
    else:
        tensor.history.grad = wants_grad
    state.emit(Listener.after_creation, tensor, "Parameter", call)
    return tensor


def variable(state: ProgramState, data: Tensor, call: CallArgs) -> Tensor:
    """`Variable(data)`, which is `data.detach()`."""
    state.mark_tensor(data)
    tensor, wants_grad = alias(state, data, "detach", call.node), call.flag(1, "requires_grad")
    if wants_grad:
        tensor.storage.copied = None
        make_leaf(tensor, state.point(call.node))
        cut_graph(state, tensor, [data], call.node, "leaf")
    else:
        tensor.history.grad = wants_grad
    return tensor


def _with_sizes(tensor: Tensor, sizes: Sequence[Value]) -> None:
    if len(sizes) == 1 and isinstance(sizes[0], ListValue):
        if not sizes[0].exact:
            return
        sizes = sizes[0].values
    elif len(sizes) == 1 and not isinstance(sizes[0], Const | Number):
        return  # a number or a whole shape
    tensor.shape, tensor.has_axes = tuple(map(integer, sizes)), bool(sizes)


def _filled(state: ProgramState, kind: str, call: CallArgs) -> Tensor:
    is_int = kind in ("randint", "randperm")
    tensor = new_tensor(state, call.node, "int" if is_int else None if kind in ("arange", "full") else "float32")
    tensor.contiguous = True
    if kind in ("eye", "linspace", "arange", "randperm"):
        tensor.has_axes = True
    elif call.complete:
        sizes = call.args[-1:] if kind == "randint" else call.args[:1] if kind == "full" else call.args
        _with_sizes(tensor, [call.kwargs["size"]] if "size" in call.kwargs else sizes)
    if kind == "randint" and tensor.shape and any(size != 1 for size in tensor.shape):
        tensor.repeats = state.point(call.node)
    return tensor


def _like(state: ProgramState, name: str, call: CallArgs) -> Tensor:
    tensor, model = new_tensor(state, call.node), call.get(0, "input")
    if isinstance(model, Tensor):
        tensor.dtype = model.dtype
        if name.endswith("_like"):
            tensor.shape, tensor.has_axes = model.shape, model.has_axes
        elif call.complete:
            _with_sizes(tensor, call.args[1:2] if name == "new_full" else call.args[1:])
    return tensor


def _from_data(state: ProgramState, name: str, call: CallArgs) -> Tensor:
    data = call.get(0, "data")
    tensor = new_tensor(state, call.node)
    tensor.has_axes, tensor.contiguous = isinstance(data, ListValue | Array), isinstance(data, ListValue) or None
    for source in tensors_in(call.args[:1]):
        lose_track(source)
    if name != "tensor":
        tensor.storage.inference = None
        if name == "from_numpy" and isinstance(data, Array):
            data.wrapped = data.wrapped or alias(state, tensor, "numpy", call.node)
            tensor.storage = data.wrapped.storage
        if name == "as_tensor" and isinstance(data, Tensor):
            tensor.history.grad = None
    if isinstance(data, ListValue) and data.exact and data.values and all(isinstance(v, Const) for v in data.values):
        numbers = [value.value for value in data.values if isinstance(value, Const)]
        types = set(map(type, numbers))
        tensor.dtype = "float32" if float in types else "int" if int in types else "bool" if types == {bool} else None
        tensor.shape = (len(numbers),)
        if types == {int} and len(set(numbers)) < len(numbers):
            tensor.repeats = state.point(call.node)
    return tensor


def _legacy(state: ProgramState, name: str, call: CallArgs) -> Tensor:
    """`torch.Tensor(2, 3)` takes sizes, and `torch.Tensor((2, 3))` takes data."""
    data = call.get(0)
    if isinstance(data, ListValue) and len(call.args) == 1:
        tensor = _from_data(state, "tensor", call)
    elif len(call.args) > 1 or isinstance(data, Number) or integer(data):
        tensor = new_tensor(state, call.node)
        _with_sizes(tensor, call.args)
        tensor.contiguous = True
        if 0 not in (tensor.shape or ()):
            tensor.storage.unwritten = state.point(call.node)
    else:
        tensor = _from_data(state, "as_tensor", call)
    tensor.dtype = LEGACY_TYPES[name]
    return tensor
