"""Assignments: to names, attributes and indices, plain and augmented."""

import ast
from collections.abc import Sequence

from torchsan.lint import calls, operators, tensors, views
from torchsan.lint.autograd import cut_graph, unknown_result, write
from torchsan.lint.events import Listener
from torchsan.lint.expressions import Evaluator
from torchsan.lint.tracking import inside, lose_track
from torchsan.lint.values import (
    Array,
    CallArgs,
    Const,
    DictValue,
    Instance,
    ListValue,
    Number,
    StateDict,
    Storage,
    Tensor,
    Value,
    truth,
)


class Assigner(Evaluator):
    """The part of the interpreter that carries out assignments."""

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target, value)
        elif isinstance(target, ast.Attribute):
            self._set_attribute(self.evaluate(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self._set_item(self.evaluate(target.value), self.index(target.slice), target, value, "copy")
        elif isinstance(target, ast.Starred):
            self.assign(target.value, unknown_result(self, [value], target))

    def bind(self, name: str, value: Value) -> None:
        frame = self.frame.shared.get(name, self.frame)
        self.emit(Listener.on_name_assignment, frame, name, value)
        if isinstance(value, Tensor) and value.storage.copied:
            value.storage.is_named = True
            if frame is not self.frame:
                value.storage.copied = None
        elif isinstance(value, ListValue | DictValue):
            self._store_in_object(value)
        if frame.caller and frame.caller.branch is self.branch:  # the call began in this branch: nothing to undo
            frame.names[name] = value
        else:
            self.store(frame.names, name, value)

    def _store_in_object(self, value: Value) -> None:
        """It now lives in an object, where anything may read it later."""
        for member in inside(value, 2):
            if isinstance(member, Tensor):
                member.storage.copied = None
                member.stored = self.point(self.statement)

    def _unpack(self, target: ast.Tuple | ast.List, value: Value) -> None:
        parts = target.elts
        if not parts:
            return
        if isinstance(value, ListValue) and value.exact and len(value.values) == len(parts):
            values = value.values
        elif isinstance(value, ListValue) and value.is_tuple and value.values and _is_piece(value.values[0]):
            first = value.values[0]
            assert isinstance(first, Tensor)
            values = [views.view(self, first, target) for _ in parts]
            for each in values:
                assert isinstance(each, Tensor)
                each.has_axes = first.has_axes
        elif isinstance(value, ListValue) and value.first and not isinstance(parts[0], ast.Starred):
            values = [value.first, *(Tensor() for _ in parts[1:])]
        elif isinstance(value, Tensor) and value.is_tensor:
            values = [views.piece(self, value, "unpacking", target) for _ in parts]
        else:
            values = [unknown_result(self, [value], target) for _ in parts]
        for part, each in zip(parts, values, strict=True):
            self.assign(part, each)

    def _set_attribute(self, owner: Value, name: str, value: Value) -> None:
        self._store_in_object(value)
        self.emit(Listener.on_attribute_assignment, owner, name, value)
        if isinstance(owner, Instance):
            self.store(owner.attrs, name, value)
        elif not isinstance(owner, Tensor):
            lose_track(value)
        elif name == "requires_grad":
            tensors.set_requires_grad(self, owner, truth(value), CallArgs(self.statement, []))
        elif name == "data" and owner.is_tensor:
            lose_track(owner)
            lose_track(value)
            if owner.is_parameter and not owner.storage.members:
                cut_graph(self, owner, [value], self.statement, "parameter")
            if not owner.is_parameter:
                holders, owner.storage = owner.storage.late_holders, Storage()
                owner.storage.late_holders = holders | {owner}
            owner.shape = owner.dtype = owner.contiguous = owner.expanded = None
        else:
            if not isinstance(value, StateDict):
                lose_track(value)
            owner.attrs = owner.attrs if owner.attrs is not None else {}
            self.store(owner.attrs, name, value)

    def _set_item(self, base: Value, index: Sequence[Value], node: ast.Subscript, value: Value, operation: str) -> None:
        key = index[0].value if len(index) == 1 and isinstance(index[0], Const) else None
        base = _unwrapped(base)
        if isinstance(base, Tensor) and (base.is_tensor or base.is_array):
            self._write_item(base, index, node, value, operation)
            return
        self._store_in_object(value)
        if isinstance(base, DictValue) and isinstance(key, str):
            self.store(base.entries, key, value)
            return
        lose_track(base)
        lose_track(value)
        if isinstance(base, Tensor):
            base.changes += 1
        if isinstance(base, DictValue):
            for name in list(base.entries):
                self.store(base.entries, name, Tensor())
        elif isinstance(base, Instance) and base.children:
            base.children.values, base.children.in_order = [], False
        elif isinstance(base, ListValue):
            base.values, base.in_order = [], False

    def _write_item(self, base: Tensor, index: Sequence[Value], node: ast.Subscript, value: Value, how: str) -> None:
        statement = self.statement
        if how == "copy" and isinstance(value, Const | Number):
            how = "fill"
        if views.is_basic(index):
            write(self, views.subscript(self, base, index, node), how, [value], statement)
            return
        if base.is_tensor:
            self.emit(Listener.on_index, index, node)
            if views.copying_item(index):
                self.emit(Listener.before_indexed_write, base, index, value, how)
        for item in index:
            if item is not base:
                lose_track(item)
        target = views.view(self, base, node, is_partial=True)
        write(self, target, how, [value], statement)

    def augment(self, node: ast.AugAssign) -> None:
        target, operation = node.target, operators.OPERATIONS[type(node.op)]
        owner = None if isinstance(target, ast.Name) else self.evaluate(target.value)
        if isinstance(target, ast.Subscript) and owner:
            index, owner = self.index(target.slice), _unwrapped(owner)
            if isinstance(owner, Tensor) and (owner.is_tensor or owner.is_array):
                self._write_item(owner, index, target, self.evaluate(node.value), operation)
                return
            old = self.subscript(owner, index, target)
        else:
            old = (
                self.attribute(owner, target) if isinstance(target, ast.Attribute) and owner else self.evaluate(target)
            )
        old, value = _unwrapped(old), self.evaluate(node.value)
        if isinstance(old, Tensor) and (old.is_tensor or old.is_array) and operation != "matmul":
            write(self, old, operation, [value], node)
        elif isinstance(old, ListValue) and not old.is_tuple and operation == "add":
            calls.extend(self, old, value)
        else:
            lose_track(old)
            result = operators.binary(self, node.op, old, value, node)
            if isinstance(old, Tensor) and isinstance(result, Tensor):  # it may be an array, or the old tensor itself
                result.is_tensor, result.storage.inference = bool(result.history.grad), None
            if isinstance(target, ast.Name):
                self.bind(target.id, result)
            elif isinstance(target, ast.Attribute) and owner:
                self._set_attribute(owner, target.attr, result)
            elif isinstance(target, ast.Subscript) and owner:
                self._set_item(owner, index, target, result, operation)


def _unwrapped(value: Value) -> Value:
    return value.wrapped if isinstance(value, Array) and value.wrapped else value


def _is_piece(value: Value) -> bool:
    return isinstance(value, Tensor) and value.is_tensor and (value.is_partial or value.dtype == "int")
