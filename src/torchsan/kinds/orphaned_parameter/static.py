"""Finds layers that a module's constructor keeps where `parameters()` does not look, and that it then only calls."""

import ast
import re
from typing import Any

from torchsan.kinds.orphaned_parameter import KIND, Facts, messages
from torchsan.kinds.orphaned_parameter.cures import help_for
from torchsan.lint.modules import weights_of
from torchsan.lint.rule import FunctionText, Rule
from torchsan.lint.state import ProgramState
from torchsan.lint.values import Instance, ListValue, ProgramPoint, Value
from torchsan.syntax.index import uses_of_attribute
from torchsan.syntax.nodes import callee_of, class_of, module_of, parent_of, scope_of, start_of, statement_of
from torchsan.syntax.scopes import is_self, variable_of

_SETS_A_LIST = re.compile(r"\w\.\w+ = \[")
_REGISTERING = frozenset({"add_module", "register_module", "setattr", "getattr", "vars", "requires_grad_", "load"})


class LayersInAList(Rule):
    """Keeps each list that a constructor assigns to its module, and judges it when all its layers are there."""

    kind = KIND

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._lists: dict[ast.AST, tuple[ProgramPoint, str, list[Instance]]] = {}
        self._layers_of: dict[ListValue, list[Instance]] = {}

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        text = function.text
        return "def __init__(" in text and "torch.nn." in text and _SETS_A_LIST.search(text) is not None

    def on_attribute_assignment(self, owner: Value, name: str, value: Value) -> None:
        if isinstance(owner, Instance) and owner.is_module and isinstance(value, ListValue):
            layers = self._layers_of[value] = [each for each in value.values if isinstance(each, Instance)]
            self._lists.setdefault(self.state.statement, (self.state.point(self.state.statement), name, layers))

    def before_append(self, items: ListValue, value: Value, node: ast.Call) -> None:
        if isinstance(value, Instance) and items in self._layers_of:
            self._layers_of[items].append(value)

    def at_end(self) -> None:
        for assigned, name, layers in self._lists.values():
            made = next((each.made for each in layers if each.is_module and weights_of(each)), None)
            if made is not None and _is_only_called(assigned.linked_node, name, made.linked_node):
                facts = Facts(cause="container", attribute=name)
                if all(each.is_module for each in layers):
                    facts["container"] = "ModuleList"
                label = messages.in_container(name, "an optimizer never gets these layers")
                self.found(made, label, facts=facts, help=[help_for(made.linked_node, facts)])


def _is_only_called(assignment: Any, name: str, layer: ast.AST) -> bool:
    """Whether new layers go straight into the list, and nothing in the file can hand them to an optimizer."""
    owner, value = class_of(assignment), getattr(assignment, "value", None)
    if owner is None or class_of(layer) is not owner or getattr(scope_of(assignment), "name", "") != "__init__":
        return False
    if not isinstance(value, ast.List | ast.ListComp) or (isinstance(value, ast.List) and len(value.elts) == 1):
        return False  # a list of one is how a module keeps another out of its parameters on purpose
    added = value.elts if isinstance(value, ast.List) else [value.elt]
    if not all(isinstance(each, ast.Call) for each in added):
        return False
    if any(callee_of(each) in _REGISTERING for each in ast.walk(owner)):
        return False
    uses, is_called = [], False
    for use in uses_of_attribute(name, module_of(owner)):
        if parent_of(use) is not assignment:
            if not is_self(use.value) or (calls := _calls_through(use)) is None:
                return False
            uses.append(use)
            is_called |= bool(calls)
    if not is_called:
        return False
    added = [*added, *(each for use in uses for each in _appended_through(use))]
    if isinstance(statement_of(layer), ast.Return):  # a method that it then passes through may register it
        return not any(isinstance(argument, ast.Call) for each in added for argument in getattr(each, "args", ()))
    return any(start_of(each) == start_of(layer) for each in added)


def _appended_through(use: ast.expr) -> list[ast.expr]:
    user = parent_of(use)
    return getattr(parent_of(user), "args", []) if getattr(user, "attr", None) == "append" else []


def _calls_through(use: ast.expr) -> bool | None:
    """Whether this use of the list calls its layers. None if it may do anything else with them."""
    user = parent_of(use)
    if isinstance(user, ast.Attribute):
        return False if [type(each) for each in _appended_through(use)] == [ast.Call] else None
    if isinstance(user, ast.Subscript) and user.value is use:
        return _calls_through(user) if isinstance(user.slice, ast.Slice) else _is_called(user) or None
    if callee_of(user) == "len":
        return False
    position = None
    if callee_of(user) in ("enumerate", "zip") and use in user.args:
        position, user = 1 if callee_of(user) == "enumerate" else user.args.index(use), parent_of(user)
    if not isinstance(user, ast.For | ast.comprehension):
        return None
    targets = [user.target] if position is None else getattr(user.target, "elts", [])[position:]
    if not targets or not isinstance(targets[0], ast.Name):
        return None
    reads = variable_of(targets[0].id, targets[0]).reads
    return bool(reads) if all(map(_is_called, reads)) else None


def _is_called(node: ast.AST) -> bool:
    return getattr(parent_of(node), "func", None) is node


RULES = [LayersInAList]
