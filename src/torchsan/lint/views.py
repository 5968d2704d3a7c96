"""Indexing, and the methods that share memory always or sometimes."""

import ast
from collections.abc import Sequence

from torchsan.lint.autograd import compute, new_tensor
from torchsan.lint.events import Listener
from torchsan.lint.saves import save
from torchsan.lint.state import ProgramState
from torchsan.lint.tracking import lose_track, tensors_in
from torchsan.lint.values import (
    Array,
    AstNode,
    CallArgs,
    Const,
    History,
    Imported,
    ListValue,
    Number,
    Tensor,
    Value,
    integer,
)
from torchsan.operators import Result, operator

SLICE = Const(slice(None))  # stands for any slice in an index
_TRANSPOSES = ("t", "T", "mT", "transpose", "permute", "swapaxes", "swapdims", "movedim", "moveaxis")
_WHOLE_VIEWS = ("view", "view_as", "unsqueeze", "squeeze", "unflatten")
_PARTIAL_VIEWS = ("narrow", "select", "diagonal")


def view(state: ProgramState, base: Tensor, node: AstNode, *, is_partial: bool = False) -> Tensor:
    result = Tensor(base.is_tensor, base.storage, base.history)
    result.is_partial = is_partial or base.is_partial
    result.dtype, result.untracked, result.unwritable = base.dtype, base.untracked, base.unwritable
    result.is_parameter, result.alias_of = base.is_parameter, base.alias_of
    if state.mode.grad is False and base.history.grad:
        result.history = History()
        result.unwritable = (state.point(node), "this view was made under no_grad")
    return result


def alias(state: ProgramState, base: Tensor, way: str, node: AstNode) -> Tensor:
    """`detach()`, `.data` or `.numpy()`."""
    result = Tensor(way != "numpy", base.storage)
    for fact in ("dtype", "shape", "has_axes", "contiguous", "is_partial", "is_parameter", "expanded", "repeats"):
        setattr(result, fact, getattr(base, fact))
    history, point = result.history, state.point(node)
    history.grad = False
    history.detached_from = base.history.node if base.history.grad else base.history.detached_from
    result.untracked = base.untracked if way == "detach" else (point, ".data" if way == "data" else "NumPy")
    result.alias_of = base.alias_of or base
    state.emit(Listener.after_alias, result, point)
    return result


def view_or_copy(state: ProgramState, base: Tensor, node: AstNode) -> Tensor:
    """A view or a copy: source does not show which."""
    lose_track(base)
    result = compute(state, "clone", [base], node)
    result.storage.inference, result.dtype = None, base.dtype
    result.has_axes, result.contiguous = False, None
    return result


def copy(state: ProgramState, base: Tensor, node: AstNode) -> Tensor:
    """A copy that passes for a view."""
    result = compute(state, "clone", [base], node)
    result.is_tensor, result.dtype, result.has_axes, result.contiguous = base.is_tensor, base.dtype, False, None
    result.storage.copied = state.point(node)
    return result


def copying_item(index: Sequence[Value]) -> str | None:
    """What makes this index an advanced one, if anything surely does."""
    for item in index:
        if isinstance(item, ListValue):
            return "a list"
        if isinstance(item, Array):
            return "an array"
        if isinstance(item, Tensor) and item.is_tensor and (item.dtype == "bool" or item.has_axes):
            return "a mask" if item.dtype == "bool" else "a tensor"
    return None


def is_masked(node: ast.Subscript) -> bool:
    """Whether it reads `x[x > 0]`, which no list or dict is indexed with."""
    test = node.slice
    if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE):
        return False
    left = ast.unparse(test.left).removesuffix(".abs()").removesuffix(".data")
    return left == ast.unparse(node.value).removesuffix(".data")


def is_basic(index: Sequence[Value]) -> bool:
    return all(isinstance(item, Number) or (isinstance(item, Const) and type(item.value) is not bool) for item in index)


def subscript(state: ProgramState, base: Tensor, index: Sequence[Value], node: ast.Subscript) -> Tensor:
    for tensor in tensors_in(index):
        lose_track(tensor)
    is_comparison = base.is_tensor and isinstance(node.slice, ast.Compare)  # even a Python bool copies
    if copying_item(index) or is_comparison:
        result = copy(state, base, node)
        result.has_axes = True
        for item in index:
            if (
                isinstance(item, Tensor)
                and item.has_axes
                and item.dtype in ("int", "bool")
                and state.file.importer.one_device
            ):
                save(state, result, item, "indexing", "index")
        return result
    if not is_basic(index):
        result = view_or_copy(state, base, node)
        result.is_tensor = base.is_tensor
        return result
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    result = view(state, base, node, is_partial=not all(map(_takes_all, parts)))
    result.sliced = (base, node.slice)
    result.has_axes = any(item is SLICE for item in index)
    result.repeats = base.repeats if not result.is_partial else None
    is_new = [isinstance(item, Const) and item.value is None for item in index]
    if all(new or item is SLICE for new, item in zip(is_new, index, strict=True)) and any(is_new):
        result.unit_axis = is_new.index(True)
    elif base.expanded and base.expanded[1] == 0 and not _takes_all(parts[0]) and not base.is_partial:
        result.expanded = base.expanded  # one row of many that are the same memory
    return result


def _takes_all(part: ast.expr) -> bool:
    if isinstance(part, ast.Slice):
        return not (part.lower or part.upper or part.step)
    return isinstance(part, ast.Constant) and part.value in (None, Ellipsis)


def piece(state: ProgramState, base: Tensor, operation: str, node: AstNode) -> Tensor:
    """One output of split, chunk, unbind or iteration."""
    result = view(state, base, node, is_partial=True)
    result.has_axes = operation in ("chunk", "split")
    is_made_by_slicing = operation in ("tensor_split", "hsplit", "vsplit", "dsplit")  # so it may be written
    if base.history.grad and state.mode.grad and not is_made_by_slicing:
        result.unwritable = (state.point(node), f"{operation} makes several views at once")
    return result


def method(state: ProgramState, name: str, base: Tensor, call: CallArgs) -> Value | None:
    """The result of a method that may share memory, or None if it is no such method. `call.args[0]` is `base`."""
    node, args, row = call.node, call.args[1:], operator(name)
    if name in ("detach", "numpy"):
        return alias(state, base, name, node)
    if row.result is Result.VIEW and row.returns_tuple and not name.startswith("unsafe"):
        count = integer(call.get(1, "chunks")) if name == "chunk" else None
        return ListValue(
            [piece(state, base, name, node) for _ in range(min(count or 1, 2))], exact=False, is_tuple=True
        )
    if name in _TRANSPOSES:
        return _transposed(state, name, base, args, node)
    if name in ("expand", "expand_as", "broadcast_to"):
        return _expanded(state, name, base, args, node)
    if name in _PARTIAL_VIEWS:
        return view(state, base, node, is_partial=True)
    if name in ("reshape", "flatten", "ravel", "contiguous"):
        return _refolded(state, name, base, call)
    if name in _WHOLE_VIEWS:
        result = view(state, base, node)
        result.contiguous = base.contiguous
        result.has_axes = name == "unsqueeze" or (name == "view" and bool(args) and not isinstance(args[0], ListValue))
        result.repeats = base.repeats
        if name == "unsqueeze":
            result.unit_axis = integer(call.get(1, "dim"))
        elif args and isinstance(args[0], Imported):
            result.dtype = None
        return result
    if row.is_conversion:
        return _converted(state, name, base, call)
    if row.result in (Result.VIEW, Result.VIEW_OR_COPY) and row.differentiable == (0,) and not row.returns_tuple:
        if row.result is Result.VIEW and state.mode.grad:  # of a geometry that is not followed
            result = view(state, base, node, is_partial=True)
        else:
            result = view_or_copy(state, base, node)
        result.dtype = None
        return result
    return None


def _transposed(state: ProgramState, name: str, base: Tensor, args: Sequence[Value], node: AstNode) -> Tensor:
    result = view(state, base, node)
    result.has_axes = base.has_axes
    axes = [integer(value) for value in args]
    is_identity = axes == sorted(axes, key=lambda axis: axis or 0) if name == "permute" else len(set(axes)) == 1
    is_trivial = base.shape is not None and sum(size != 1 for size in base.shape) < 2
    if None not in axes and not is_identity and not is_trivial and base.unit_axis is None:
        result.transposed = base
        result.contiguous = False if base.contiguous is not False else None
    if base.shape and len(base.shape) == 2 and name in ("t", "T", "mT"):
        result.shape = base.shape[::-1]
    elif name == "t" and base.shape is None:
        result.shape = (None, None)
    return result


def _expanded(state: ProgramState, name: str, base: Tensor, args: Sequence[Value], node: AstNode) -> Tensor:
    result = view(state, base, node)
    result.has_axes = True
    if len(args) == 1 and isinstance(args[0], ListValue):
        args = args[0].values if args[0].exact else []
    if name == "expand_as":
        grown = [base.unit_axis] if base.unit_axis is not None else []
    else:
        units = [base.unit_axis] if base.unit_axis is not None and -len(args) <= base.unit_axis < len(args) else []
        if base.shape is not None and len(args) >= len(base.shape):
            units = [axis for axis, size in enumerate((1,) * (len(args) - len(base.shape)) + base.shape) if size == 1]
        grown = [axis for axis in units if integer(args[axis]) not in (1, -1)]
    if grown:
        result.expanded = (state.point(node), grown[0])
    return result


def _refolded(state: ProgramState, name: str, base: Tensor, call: CallArgs) -> Tensor:
    sizes = [integer(value) for value in call.args[1:]]
    is_flat = not call.kwargs and sizes == ([-1] if name == "reshape" else [])
    if base.contiguous and not call.kwargs and name == "contiguous":
        return base
    if base.contiguous and not call.kwargs and (name == "reshape" or state.mode.grad):  # flatten may return `base`
        result = view(state, base, call.node)
    elif base.contiguous is False and is_flat:
        result = copy(state, base, call.node)
    else:
        result = view_or_copy(state, base, call.node)
    result.contiguous = True if base.contiguous or (name == "contiguous" and not call.kwargs) else None
    result.has_axes = base.has_axes or name in ("flatten", "ravel") or bool(sizes and sizes[0])
    result.repeats = base.repeats
    return result


def dtype_of(value: Value | None) -> str | None:
    """The dtype that `torch.float`, `torch.int64` and the like stand for."""
    if not (isinstance(value, Imported) and value.name.startswith("torch.")):
        return None
    name = value.name.removeprefix("torch.")
    return _dtype(operator(name).dtype if operator(name).is_conversion else name)


def _dtype(name: str | None) -> str | None:
    """PyTorch's name of a dtype, as `Tensor.dtype` has it."""
    if name in ("int8", "int16", "int32", "int64"):
        return "int"
    return name if name in ("bool", "float16", "bfloat16", "float32", "float64") else None


def _may_give_dtype(call: CallArgs) -> bool:
    """Whether the one argument of `to` shows itself to be a dtype or a tensor. Otherwise it is taken for a device."""
    given, node = call.values()[1], call.node
    if "dtype" in call.kwargs or isinstance(given, Imported) or (isinstance(given, Tensor) and given.is_tensor):
        return True
    return isinstance(node, ast.Call) and any(getattr(each, "attr", "") == "dtype" for each in node.args)


def _converted(state: ProgramState, name: str, base: Tensor, call: CallArgs) -> Tensor:
    cast = operator(name).dtype
    wanted = _dtype(cast) or next(filter(None, map(dtype_of, call.values())), None)
    own = base.dtype or ("float32" if base.history.grad else None)
    if own == "float32" and not state.file.importer.one_precision:
        own = None
    is_plain = len(call.values()) == (1 if cast or name == "cpu" else 2)
    if is_plain and (
        (name == "cpu" and state.file.importer.one_device) or (wanted and wanted == own and wanted != "int")
    ):
        return base
    if wanted in ("int", "bool") or cast == "uint8":
        lose_track(base)
        result = new_tensor(state, call.node)
        result.storage.inference = None
        if wanted and base.dtype and base.dtype != wanted:
            result.storage.copied = state.point(call.node)
    elif wanted and base.dtype and wanted != base.dtype:
        result = copy(state, base, call.node)
    else:
        result = view_or_copy(state, base, call.node)
        if base.history.leaf:  # it may be that very leaf
            result.history.grad = None
    moves_only = name in ("cpu", "cuda") or any(isinstance(value, Const) for value in call.args[1:2])
    result.dtype = wanted or (base.dtype if moves_only and is_plain else None)
    if name == "to" and base.dtype in ("bool", "int") and is_plain and not _may_give_dtype(call):
        result.dtype = result.dtype or base.dtype
    result.has_axes, result.repeats = base.has_axes, base.repeats
    return result
