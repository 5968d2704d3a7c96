"""Sends each call to what knows about its callee."""

import ast
import re
from dataclasses import replace

from torchsan.lint import factories, modules, tensors
from torchsan.lint.autograd import compute, unknown_result, write
from torchsan.lint.conditions import PURE_METHODS
from torchsan.lint.events import Listener
from torchsan.lint.saves import save
from torchsan.lint.state import PROGRAM_DEPTH, ProgramState
from torchsan.lint.tracking import is_backpropagated, lose_track, tensors_in
from torchsan.lint.values import (
    Array,
    CallArgs,
    Class,
    Const,
    DictValue,
    Function,
    History,
    Imported,
    Instance,
    ListValue,
    Number,
    Optimizer,
    StateDict,
    Tensor,
    Value,
    integer,
)
from torchsan.lint.views import piece
from torchsan.operators import layer, operator

_LAYER = re.compile(r"torch\.nn\.(\w+)\(")
_MODULE_METHODS = frozenset({"parameters", "named_parameters", "state_dict", "load_state_dict"})
_ARRAY_MAKERS = frozenset(
    [
        "arange",
        "flatnonzero",
        "argsort",
        "linspace",
        "zeros",
        "ones",
        "empty",
        "random.permutation",
        "unique",
        "concatenate",
        "setdiff1d",
    ]
)
_INIT_FILLS = {"zeros": "zero", "ones": "fill", "constant": "fill"}


def call_value(state: ProgramState, callee: Value, call: CallArgs) -> Value:
    callee = state.resolve(callee)
    if isinstance(callee, Imported):
        return _imported(state, callee, call)
    if isinstance(callee, Function):
        return state.invoke(callee, call)
    if isinstance(callee, Class):
        return construct(state, callee, call)
    module = callee.module if isinstance(callee, Tensor) else callee
    if isinstance(module, Instance):
        return modules.forward(state, module, call)
    return _unknown(state, call)


def _unknown(state: ProgramState, call: CallArgs) -> Tensor:
    """A function from elsewhere. If it is called only for its effect, that may be to detach or freeze its arguments."""
    if isinstance(state.statement, ast.Expr) and state.statement.value is call.node:
        for tensor in filter(is_backpropagated, tensors_in(call.values())):
            tensor.history = History()
        state.may_have_frozen |= any(isinstance(value, Instance) and value.is_module for value in call.values())
    return unknown_result(state, call.values(), call.node)


def call_method(state: ProgramState, receiver: Value, name: str, call: CallArgs) -> Value:
    receiver = state.resolve(receiver)
    if isinstance(receiver, Tensor):
        if name not in PURE_METHODS:
            receiver.changes += 1
        if receiver.module is None and name in _MODULE_METHODS and not receiver.is_tensor:
            receiver.module = modules.opaque(state.point(call.node), has_weights=False)
        if receiver.module is None:
            if name == "step" and call.args and isinstance(call.args[0], Optimizer):  # a GradScaler
                return modules.optimizer_method(state, call.args[0], name, CallArgs(call.node, []))
            return tensors.method(state, receiver, name, call)
        receiver = receiver.module
    if isinstance(receiver, Imported):
        return call_value(state, receiver.member(name), call)
    if isinstance(receiver, Instance):
        return _instance_method(state, receiver, name, call)
    if isinstance(receiver, Optimizer):
        return modules.optimizer_method(state, receiver, name, call)
    if isinstance(receiver, ListValue):
        return _list_method(state, receiver, name, call)
    if isinstance(receiver, StateDict) and name == "copy":
        return replace(receiver)
    if isinstance(receiver, Class) and name == "apply" and receiver.is_autograd_function:
        return _custom_function(state, receiver, call)
    if isinstance(receiver, DictValue):
        lose_track(receiver)
        for key in list(receiver.entries) if name not in ("get", "items", "keys", "values") else ():
            state.store(receiver.entries, key, Tensor())
    return unknown_result(state, [receiver, *call.values()], call.node)


def construct(state: ProgramState, cls: Class, call: CallArgs) -> Value:
    is_module = cls.is_module
    if state.max_depth < PROGRAM_DEPTH:
        for value in call.values():
            lose_track(value)
        if not is_module:
            return _result_of(cls, Tensor())
        made = _LAYER.findall(state.file.importer.text_of(cls))
        has_weights = any(name == "Parameter" or ((row := layer(name)) and row.has_weights) for name in made)
        return modules.opaque(state.point(call.node), has_weights=has_weights)
    instance = Instance()
    instance.cls, instance.is_module, instance.made = cls, is_module, state.point(call.node)
    if init := cls.method("__init__"):
        state.invoke(replace(init, bound=instance), call)
    else:
        unknown_result(state, call.values(), call.node)
    return instance


def members(state: ProgramState, value: Value, node: ast.expr) -> list[Value]:
    """The values that a loop over it takes, or some typical ones."""
    if isinstance(value, Instance) and value.children:
        value = value.children
    if isinstance(value, ListValue) and (value.values or value.exact):
        return list(value.values)
    if isinstance(value, Tensor) and value.is_tensor:
        return [piece(state, value, "iteration", node)]
    lose_track(value)
    return [Tensor()]


def _instance_method(state: ProgramState, instance: Instance, name: str, call: CallArgs) -> Value:
    if name in instance.attrs:
        return call_value(state, instance.attrs[name], call)
    if instance.cls and (function := instance.cls.method(name)):
        return state.invoke(replace(function, bound=instance), call)
    if instance.children and name in ("append", "extend", "insert"):
        return _list_method(state, instance.children, name, call)
    if instance.is_module:
        if name == "forward":
            return modules.forward(state, instance, call)
        if (result := modules.method(state, instance, name, call)) is not None:
            return result
    callbacks = [value for value in call.values() if isinstance(value, Function)]
    if name == "freeze" or any(map(state.file.importer.may_freeze, callbacks)):  # Lightning's, or `apply(function)`
        state.may_have_frozen = True
    lose_track(instance)
    return unknown_result(state, call.values(), call.node)


def _list_method(state: ProgramState, items: ListValue, name: str, call: CallArgs) -> Value:
    added = call.get(0)
    if name == "append" and added and isinstance(call.node, ast.Call):
        state.emit(Listener.before_append, items, added, call.node)
        if isinstance(added, Tensor) and added.is_one_whole_tensor:  # the next turn may write to it
            state.effects += 1
        extend(state, items, ListValue([added]))
    elif name == "extend" and added:
        extend(state, items, added)
    else:
        result = unknown_result(state, [items, *call.values()], call.node)
        if name not in ("index", "count", "copy"):
            items.values, items.in_order = [], False
        return result
    return Const(None)


def extend(state: ProgramState, items: ListValue, more: Value) -> None:
    added = more.values if isinstance(more, ListValue) else [Tensor()]
    for tensor in tensors_in(added):
        tensor.storage.copied = None
    items.values = [*items.values, *added][:32]
    for each in added:
        if isinstance(each, Tensor):
            each.storage.late_holders |= {items}
    items.in_order &= items.made is not None and items.made.branch is state.branch and len(items.values) < 32
    items.exact &= items.in_order and isinstance(more, ListValue) and more.exact and not state.loops


def _custom_function(state: ProgramState, cls: Class, call: CallArgs) -> Value:
    """`apply` of an autograd.Function: it saves the arguments that its forward hands to `save_for_backward`."""
    result = compute(state, "clone", call.values(), call.node)
    result.is_tensor, result.has_axes, result.contiguous = False, False, None
    for value in call.values():
        lose_track(value)
    forward = cls.method("forward")
    if forward is None or isinstance(forward.node, ast.Lambda):
        return result
    names = [argument.arg for argument in forward.node.args.args[1:]]
    nodes = list(ast.walk(forward.node))
    rebound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for statement in forward.node.body:
        saving = statement.value if isinstance(statement, ast.Expr) else None
        if isinstance(saving, ast.Call) and ast.unparse(saving.func).endswith(".save_for_backward"):
            saved = {argument.id for argument in saving.args if isinstance(argument, ast.Name)} - rebound
            for name, value in zip(names, call.args, strict=False):
                if name in saved:
                    save(state, result, value, cls.node.name)
    return result


def _imported(state: ProgramState, callee: Imported, call: CallArgs) -> Value:
    name, first = callee.name, call.get(0)
    module, _, last = name.rpartition(".")
    if last == "Variable" and module.startswith("torch.autograd") and isinstance(first, Tensor):
        return factories.variable(state, first, call)
    if module.startswith("torch.nn") and isinstance(first, Instance) and last in modules.WRAPPERS:
        return modules.WRAPPERS[last](first)
    if module in ("torch", "torch.nn.functional", "torch.autograd", "torch.Tensor"):
        if last == "save" and first:
            state.emit(Listener.before_torch_save, first, call.node)
            for tensor in tensors_in([first]):
                lose_track(tensor)
            return Const(None)
        if last == "set_grad_enabled":
            state.mode = state.mode._replace(grad=call.flag(0, "mode"))
        elif last == "is_grad_enabled" and state.mode.grad is not None:
            return Const(state.mode.grad)
        elif last == "compile" and first:
            return first
        if module.removeprefix("torch.") in operator(last).reordered_in:
            return _unknown(state, call)
        return tensors.function(state, last, call)
    if module in ("torch.linalg", "torch.special", "torch.fft"):
        return tensors.function(state, f"{module.removeprefix('torch.')}_{last}", call)
    if name in ("torch.nn.Parameter", "torch.nn.parameter.Parameter"):
        return factories.parameter(state, call)
    if module == "torch.nn":
        return modules.layer(state, last, call)
    if module == "torch.optim" and last != "LBFGS":
        return modules.optimizer(state, call)
    if module == "torch.nn.init" and last.endswith("_") and isinstance(first, Tensor):
        state.mark_tensor(first)
        mode, state.mode = state.mode, state.mode._replace(grad=False)
        write(state, first, _INIT_FILLS.get(last[:-1], "normal"), [], call.node)
        state.mode = mode
        return first
    if name == "copy.deepcopy" and first and isinstance(call.node, ast.Call):
        state.emit(Listener.before_deepcopy, first, call.node)
        if isinstance(first, Tensor) and first.is_tensor and first.history.grad is False:
            return tensors.apply(state, "clone", call)
        if not isinstance(first, StateDict):
            lose_track(first)
        return Tensor()
    if name == "functools.reduce" and isinstance(first, Imported) and len(call.args) == 2:
        summands = tensors_in(call.args[1:])
        if first.name == "operator.iadd" and summands and summands[0].is_tensor:
            return write(state, summands[0], "add", summands[1:], call.node)
    if module.startswith("numpy"):
        function = name.removeprefix("numpy.")
        if function in _ARRAY_MAKERS or (function in ("array", "asarray") and isinstance(first, ListValue)):
            unknown_result(state, call.values(), call.node)
            return Array()
    if module == "builtins" or name == "copy.copy":
        return _builtin(state, last, call)
    return _result_of(callee, _unknown(state, call))


def _result_of(callee: Class | Imported, result: Tensor) -> Tensor:
    result.made_by = callee
    return result


def _builtin(state: ProgramState, name: str, call: CallArgs) -> Value:
    first, node = call.get(0), call.node
    assert isinstance(node, ast.expr)
    if name in ("len", "int", "float"):
        if first and name != "len":
            lose_track(first)
        return Number()
    if name == "range":
        ends = [integer(value) for value in call.args]
        known = [end for end in ends if end is not None]
        is_short = 1 <= len(known) == len(ends) <= 3 and 0 not in known[2:] and not range(*known)[1:]
        return ListValue([Number()], exact=is_short)
    if name in ("dict", "copy") and isinstance(first, StateDict):
        return replace(first)
    if name in ("list", "tuple", "reversed") and isinstance(first, ListValue):
        return ListValue(
            list(first.values), first.exact, name == "tuple", state.point(node), in_order=name != "reversed"
        )
    if name in ("enumerate", "zip") and first:
        columns = [members(state, value, node) for value in (call.args[:1] if name == "enumerate" else call.args)]
        if name == "enumerate":
            columns.insert(0, [Number() for _ in columns[0]])
        rows: list[Value] = [ListValue(list(row), is_tuple=True) for row in zip(*columns, strict=False)]
        for column in columns:
            lose_track(ListValue(column[len(rows) :]))
        return ListValue(rows, exact=False)
    if name == "sum" and isinstance(first, ListValue) and any(tensor.is_tensor for tensor in tensors_in(first.values)):
        return compute(state, "sum", call.values(), node)
    if name in ("isinstance", "hasattr", "type", "id", "callable"):
        return Tensor()
    if name in ("setattr", "delattr") and isinstance(first, Instance):
        lose_track(first)
        for attribute, value in list(first.attrs.items()):
            if not isinstance(value, Instance):
                state.store(first.attrs, attribute, Tensor())
    if name == "print":
        state.emit(Listener.on_read, tensors_in(call.args), name, node)
        return Const(None)
    return unknown_result(state, call.values(), node)
