"""Finds what is known about the value of an expression."""

import ast
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from torchsan.lint import calls, operators, views
from torchsan.lint.autograd import unknown_result
from torchsan.lint.conditions import condition_of
from torchsan.lint.events import Listener
from torchsan.lint.state import Exit, ProgramState
from torchsan.lint.tracking import join, lose_track
from torchsan.lint.values import (
    CallArgs,
    Const,
    DictValue,
    Function,
    Imported,
    Instance,
    ListValue,
    Number,
    StateDict,
    Tensor,
    Value,
    Variables,
    integer,
    truth,
)
from torchsan.operators import Result, operator


class Evaluator(ProgramState):
    """The part of the interpreter that evaluates expressions."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None:
        """Comprehensions and `:=` bind names too."""

    def evaluate(self, node: ast.expr) -> Value:
        return _HANDLERS.get(type(node), Evaluator._other)(self, node)

    def lookup(self, name: str) -> Value:
        frame = self.frame
        while (value := frame.names.get(name)) is None and frame.function:
            frame = frame.function.outer
        if value := value or self.file.importer.global_name(frame.source.path, name) or _BUILTINS.get(name):
            return value
        value = self.frame.names[name] = Tensor()
        return value

    def _name(self, node: ast.Name) -> Value:
        return self.frame.names.get(node.id) or self.lookup(node.id)

    def _constant(self, node: ast.Constant) -> Value:
        return Const(node.value)

    def _other(self, node: ast.expr) -> Value:
        parts = [self.evaluate(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return unknown_result(self, parts, node)

    def _attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(self.evaluate(node.value), node)

    def attribute(self, owner: Value, node: ast.Attribute) -> Value:
        name = node.attr
        if isinstance(owner, Imported):
            return owner.member(name)
        if isinstance(owner, Instance):
            if name == "weight" and owner.has_computed_weight:
                lose_track(owner)
                return Tensor()
            if name in owner.attrs:
                return owner.attrs[name]
            if name == "training" and self.mode.grad and self.training:
                return Const(True)
            if owner.cls and (function := owner.cls.method(name)):
                lose_track(owner)
                return Tensor() if getattr(function.node, "decorator_list", None) else replace(function, bound=owner)
            return owner.attrs.setdefault(name, Tensor())
        if not isinstance(owner, Tensor):
            return Tensor()
        if owner.is_tensor:
            if name == "data":
                return views.alias(self, owner, name, node)
            if operator(name).is_property and operator(name).result is Result.VIEW:
                return views.method(self, name, owner, CallArgs(node, [owner])) or Tensor()
            if name == "requires_grad" and owner.history.grad is not None:
                return Const(owner.history.grad)
            if name == "grad" and owner.is_parameter and owner.history.leaf and owner.history.grad is None:
                owner.history.grad = True  # only weights that are trained have a gradient to use
            if name not in ("shape", "dtype", "device", "ndim", "grad"):
                lose_track(owner)
        if owner.attrs is None:
            owner.attrs = {}
        if name not in owner.attrs:
            owner.attrs[name] = Tensor(owner.is_tensor and name == "grad")
        return owner.attrs[name]

    def index(self, node: ast.expr) -> list[Value]:
        """The items of an index. A tuple that a variable holds spreads over the axes, as a written one does."""
        items = []
        for part in node.elts if isinstance(node, ast.Tuple) else [node]:
            if isinstance(part, ast.Slice):
                for end in (part.lower, part.upper, part.step):
                    if end:
                        self.evaluate(end)
            items.append(views.SLICE if isinstance(part, ast.Slice) else self.evaluate(part))
        only = items[0] if len(items) == 1 and not isinstance(node, ast.Tuple) else None
        if isinstance(only, ListValue):
            if only.is_tuple and only.values and (only.exact or views.copying_item(only.values)):
                return only.values
            is_plain = only.values and all(
                isinstance(value, Number) or integer(value) is not None for value in only.values
            )
            is_flags = only.values and all(isinstance(v, Const) and type(v.value) is bool for v in only.values)
            if only.is_tuple or not (is_plain or is_flags):  # PyTorch reads a list of slices as a tuple
                return [Tensor()]
        return items

    def _subscript(self, node: ast.Subscript) -> Value:
        return self.subscript(self.evaluate(node.value), self.index(node.slice), node)

    def subscript(self, base: Value, index: Sequence[Value], node: ast.Subscript) -> Value:
        key = index[0].value if len(index) == 1 and isinstance(index[0], Const) else None
        if isinstance(base, Instance) and base.children:
            base = base.children
        if isinstance(base, Tensor):
            if base.is_tensor:
                self.emit(Listener.on_index, index, node)
            if base.is_tensor or base.is_array or views.copying_item(index) in ("a list", "a mask"):
                return views.subscript(self, base, index, node)
            if views.is_masked(node):
                return views.copy(self, base, node)
        elif (
            isinstance(base, ListValue)
            and base.exact
            and type(key) is int
            and -len(base.values) <= key < len(base.values)
        ):
            return base.values[key]
        elif isinstance(base, ListValue) and base.first and type(key) is int and key == 0:
            return base.first
        elif isinstance(base, ListValue) and base.is_tuple and not base.exact and base.values and type(key) is int:
            if (
                isinstance(first := base.values[0], Tensor)
                and first.is_tensor
                and (first.is_partial or first.dtype == "int")
            ):
                return first  # the pieces of a split, or the indices from `where`, are all alike
        elif isinstance(base, ListValue) and base.values and base.in_order and type(key) is int and key == 0:
            return base.values[0]
        elif isinstance(base, DictValue) and isinstance(key, str) and key in base.entries:
            return base.entries[key]
        elif isinstance(base, DictValue | ListValue | StateDict):
            lose_track(base)
            return Tensor()
        return unknown_result(self, [base, *index], node, keeps_graph=isinstance(base, Tensor))

    def _call(self, node: ast.Call) -> Value:
        function = node.func
        if not isinstance(function, ast.Attribute):
            callee = self.evaluate(function)
            return calls.call_value(self, callee, self._arguments(node))
        inner = function.value
        if isinstance(inner, ast.Call) and isinstance(inner.func, ast.Name) and inner.func.id == "super":
            return self._inherited(function.attr, self._arguments(node))
        receiver = self.evaluate(inner)
        return calls.call_method(self, receiver, function.attr, self._arguments(node))

    def _inherited(self, name: str, call: CallArgs) -> Value:
        current = self.frame.function
        if current and current.owner and (function := current.owner.method(name, inherited=True)):
            return self.invoke(replace(function, bound=current.bound), call)
        if current and current.bound and name != "__init__":
            lose_track(current.bound)
        return unknown_result(self, call.values(), call.node)

    def _arguments(self, node: ast.Call) -> CallArgs:
        call = CallArgs(node, [])
        for argument in node.args:
            if isinstance(argument, ast.Starred):
                spread = self.evaluate(argument.value)
                if isinstance(spread, ListValue) and len(node.args) == 1:
                    call.spread = spread
                if isinstance(spread, ListValue) and spread.exact and call.complete:
                    call.args += spread.values
                else:
                    call.complete = False
                    call.kwargs[f"*{len(call.kwargs)}"] = spread
            elif call.complete:
                call.args.append(self.evaluate(argument))
            else:  # its position is unknown
                call.kwargs[f"*{len(call.kwargs)}"] = self.evaluate(argument)
        for keyword in node.keywords:
            call.kwargs[keyword.arg or f"*{len(call.kwargs)}"] = self.evaluate(keyword.value)
            call.complete &= keyword.arg is not None
        return call

    def _binary(self, node: ast.BinOp) -> Value:
        return operators.binary(self, node.op, self.evaluate(node.left), self.evaluate(node.right), node)

    def _unary(self, node: ast.UnaryOp) -> Value:
        return operators.unary(self, self.evaluate(node.operand), node)

    def _compare(self, node: ast.Compare) -> Value:
        return operators.compare(self, [self.evaluate(side) for side in (node.left, *node.comparators)], node)

    def _boolean(self, node: ast.BoolOp) -> Value:
        decisive, is_open = isinstance(node.op, ast.Or), False
        for part in node.values:
            value = self.evaluate(part)
            if truth(value) is decisive:
                return Tensor() if is_open and decisive else value
            if truth(value) is None:
                is_open = True
                lose_track(value)
        return Tensor() if is_open else value

    def _conditional(self, node: ast.IfExp) -> Value:
        test = truth(self.evaluate(node.test))
        if test is not None:
            return self.evaluate(node.body if test else node.orelse)
        found: list[Value] = []
        sides = [lambda: found.append(self.evaluate(node.body)), lambda: found.append(self.evaluate(node.orelse))]
        self.fork(sides, condition_of(node.test, self.lookup))
        return reduce(join, found)

    def _sequence(self, node: ast.List | ast.Tuple) -> Value:
        items = ListValue([], is_tuple=isinstance(node, ast.Tuple), made=self.point(node))
        for element in node.elts:
            if isinstance(element, ast.Starred):
                items.values += calls.members(self, self.evaluate(element.value), element)
                items.exact = False
            else:
                items.values.append(self.evaluate(element))
        return items

    def _dict(self, node: ast.Dict) -> Value:
        table = DictValue()
        for key, part in zip(node.keys, node.values, strict=True):
            value = self.evaluate(part)
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                table.entries[key.value] = value
            else:
                lose_track(value)
                if key:
                    lose_track(self.evaluate(key))
                table.entries[f"<{len(table.entries)}>"] = value
        return table

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp) -> Value:
        if isinstance(node, ast.DictComp) and (original := _shallow_copy(self, node)):
            copied = self.evaluate(original)
            return replace(copied) if isinstance(copied, StateDict) else unknown_result(self, [copied], node)
        names, found = self.frame.names, []
        self.frame.names = Variables(names)

        def one_turn() -> Exit:
            for generator in node.generators:
                taken = calls.members(self, self.evaluate(generator.iter), generator.iter)
                lose_track(ListValue(taken[1:]))
                self.assign(generator.target, taken[0] if taken else Tensor())
                for condition in generator.ifs:
                    self.evaluate(condition)
            found.append(self.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt))
            return None

        self.loops += 1
        if any(generator.ifs for generator in node.generators):
            self.fork([one_turn])
        else:
            one_turn()
        self.loops -= 1
        self.frame.names = names
        if isinstance(node, ast.SetComp | ast.DictComp):
            return unknown_result(self, found, node)
        return ListValue(found, exact=False, made=self.point(node))

    def _lambda(self, node: ast.Lambda) -> Value:
        return self.define(node, "<lambda>")

    def define(self, node: ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef, name: str) -> Function:
        if self.frame.function or isinstance(node, ast.Lambda):  # code that is not followed may call the closure
            for value in self.frame.names.unseen_by("closures").values():
                if isinstance(value, Tensor):
                    value.storage.unwritten = None
        return Function(node, self.frame.source, self.frame, name)

    def _named(self, node: ast.NamedExpr) -> Value:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value


def _shallow_copy(state: ProgramState, node: ast.DictComp) -> ast.expr | None:
    """The `state` in `{key: value.detach() for key, value in state.items()}`, where no value is really copied."""
    loop = node.generators[0]
    source = loop.iter.func if isinstance(loop.iter, ast.Call) else None
    if len(node.generators) > 1 or loop.ifs or not (isinstance(source, ast.Attribute) and source.attr == "items"):
        return None
    value = ast.unparse(node.value).replace(".detach()", "").removesuffix(".data")
    value = value.replace(".cpu()", "") if state.file.importer.one_device else value
    return source.value if ast.unparse(loop.target) == f"({ast.unparse(node.key)}, {value})" else None


_HANDLERS: dict[type[ast.AST], Callable[[Evaluator, Any], Value]] = {
    ast.Name: Evaluator._name,
    ast.Constant: Evaluator._constant,
    ast.Attribute: Evaluator._attribute,
    ast.Subscript: Evaluator._subscript,
    ast.Call: Evaluator._call,
    ast.BinOp: Evaluator._binary,
    ast.UnaryOp: Evaluator._unary,
    ast.Compare: Evaluator._compare,
    ast.BoolOp: Evaluator._boolean,
    ast.IfExp: Evaluator._conditional,
    ast.List: Evaluator._sequence,
    ast.Tuple: Evaluator._sequence,
    ast.Dict: Evaluator._dict,
    ast.Lambda: Evaluator._lambda,
    ast.NamedExpr: Evaluator._named,
    **dict.fromkeys((ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp), Evaluator._comprehension),
}
_BUILTINS = {
    name: Imported(f"builtins.{name}")
    for name in (
        *("len", "int", "float", "range", "dict", "list", "tuple", "reversed", "enumerate", "zip", "sum", "print"),
        *("isinstance", "hasattr", "type", "id", "callable", "setattr", "delattr", "object"),
        *("open", "staticmethod", "classmethod", "property", "getattr"),
    )
}
