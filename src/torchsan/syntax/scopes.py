"""Which variable a name stands for, by Python's rules of scope."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torchsan.syntax.caching import cached
from torchsan.syntax.index import Nodes
from torchsan.syntax.nodes import (
    COMPREHENSIONS,
    FUNCTIONS,
    Notebook,
    ancestors,
    is_within,
    module_of,
    parent_of,
    start_of,
    statement_of,
)


@dataclass(eq=False)
class Variable:
    """One variable of a module, function, class or comprehension, with all that the file does to it."""

    scope: ast.AST
    bindings: list[Any] = field(default_factory=list)
    """Targets, parameters, imported names and definitions."""
    reads: list[ast.Name] = field(default_factory=list)
    """The `x` of `x += 1` is both a binding and a read."""

    @cached_property
    def is_argument(self) -> bool:
        return any(isinstance(each, ast.arg) for each in self.bindings)

    @cached
    def reads_that(self, test: Callable[[Any], object]) -> Nodes:
        return Nodes(filter(test, self.reads))

    @cached
    def bindings_that(self, test: Callable[[Any], object]) -> Nodes:
        return Nodes(filter(test, self.bindings))

    def bindings_within(self, scope: ast.AST) -> Sequence[Any]:
        """Those in this function or module, and in the functions inside it, in the order of their statements."""
        return self._bindings_by_scope.get(scope, ())

    @cached_property
    def _bindings_by_scope(self) -> dict[ast.AST, list[Any]]:
        found: dict[ast.AST, list[Any]] = {}
        for binding in sorted(self.bindings, key=lambda each: (start_of(statement_of(each)), start_of(each))):
            for outer in (binding, *ancestors(binding)):
                if isinstance(outer, (*FUNCTIONS, ast.Module)):
                    found.setdefault(outer, []).append(binding)
        return found


def variable_of(name: str, near: ast.AST) -> Variable:
    """The variable that `name` would mean at that node. A name that the file never binds belongs to the module."""
    return _variables_of(module_of(near)).find(name, evaluated_in(near))


@cached
def globals_of(notebook: Notebook) -> dict[str, list[Variable]]:
    """For each global name, its variable in each cell that mentions it."""
    found: dict[str, list[Variable]] = {}
    for cell in notebook.cells:
        for (name, scope), variable in _variables_of(cell).all.items():
            if scope is cell:
                found.setdefault(name, []).append(variable)
    return found


def variables_owned_by(scope: ast.AST) -> Sequence[Variable]:
    return _variables_of(module_of(scope)).by_scope.get(scope, ())


@cached
def _variables_of(tree: ast.AST) -> _Variables:
    return _Variables(tree)


def is_self(node: ast.AST) -> bool:
    """Whether this names the first parameter of a method."""
    if not isinstance(node, ast.Name):
        return False
    method = variable_of(node.id, node).scope
    if not isinstance(method, ast.FunctionDef) or not isinstance(parent_of(method), ast.ClassDef):
        return False
    is_static = "staticmethod" in map(ast.unparse, method.decorator_list)
    return not is_static and [each.arg for each in method.args.args[:1]] == [node.id]


def evaluated_in(node: ast.AST) -> Any:
    """The node's scope. Defaults, decorators and a comprehension's first iterable belong to the scope outside."""
    if isinstance(node, ast.arg):
        return parent_of(parent_of(node))
    is_walrus = isinstance(parent_of(node), ast.NamedExpr) and parent_of(node).target is node
    child = node
    for outer in ancestors(node):
        if isinstance(outer, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and isinstance(child, ast.stmt):
            return outer
        if isinstance(outer, ast.Lambda) and child is outer.body:
            return outer
        if isinstance(outer, COMPREHENSIONS) and not is_walrus and not is_within(node, outer.generators[0].iter):
            return outer
        child = outer
    return child


def _bound_by(node: Any) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    name = getattr(node, "name", None) or getattr(node, "rest", None)  # definitions, handlers and patterns
    return name if isinstance(name, str) else None


class _Variables:
    """All variables of one file. They are collected once, when the first is asked for."""

    def __init__(self, tree: ast.AST) -> None:
        nodes = list(ast.walk(tree))
        bindings = [(name, evaluated_in(each), each) for each in nodes if (name := _bound_by(each))]
        declarations = [each for each in nodes if isinstance(each, ast.Global | ast.Nonlocal)]
        self._tree = tree
        self._declared = {(name, evaluated_in(each)): each for each in declarations for name in each.names}
        self.all = {(name, scope): Variable(scope) for name, scope, _ in bindings}
        for name, scope, node in bindings:
            self.find(name, scope).bindings.append(node)
        for node in nodes:
            if isinstance(node, ast.Name) and (not _bound_by(node) or isinstance(parent_of(node), ast.AugAssign)):
                self.find(node.id, evaluated_in(node)).reads.append(node)
        self.by_scope: dict[ast.AST, list[Variable]] = {}
        for variable in self.all.values():
            self.by_scope.setdefault(variable.scope, []).append(variable)

    def find(self, name: str, scope: ast.AST) -> Variable:
        while scope is not self._tree and not isinstance(self._declared.get((name, scope)), ast.Global):
            if (name, scope) in self.all and (name, scope) not in self._declared:
                return self.all[name, scope]
            scope = evaluated_in(scope)
            while isinstance(scope, ast.ClassDef):  # what lies inside a class does not see the class's variables
                scope = evaluated_in(scope)
        return self.all.setdefault((name, self._tree), Variable(self._tree))
