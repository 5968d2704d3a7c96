"""Finds nodes by a key or by their place, without walking the tree again."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from torchsan.syntax.caching import cached
from torchsan.syntax.nodes import callee_of, own_nodes, spelling_of, start_of

Position = tuple[int, int]
Key = Callable[[Any], Hashable]


class Nodes:
    """Some nodes of one file. They can be looked up by where they start, and otherwise keep the order given."""

    def __init__(self, nodes: Iterable[Any] = ()) -> None:
        self._ranks = {node: rank for rank, node in enumerate(nodes)}
        self.in_source_order = sorted(self._ranks, key=start_of)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._ranks)

    def __len__(self) -> int:
        return len(self._ranks)

    def count_before(self, position: Position) -> int:
        return bisect_left(self.in_source_order, position, key=start_of)

    def between(self, start: Position, end: Position) -> list[Any]:
        """Those that start at `start` or later, and before `end`."""
        return sorted(
            self.in_source_order[self.count_before(start) : self.count_before(end)], key=self._ranks.__getitem__
        )

    def before(self, position: Position) -> Iterator[Any]:
        """Those that start before it, the nearest first."""
        return map(self.in_source_order.__getitem__, reversed(range(self.count_before(position))))

    def since(self, position: Position) -> Iterator[Any]:
        """Those that start there or later, the nearest first."""
        return map(self.in_source_order.__getitem__, range(self.count_before(position), len(self)))


_NO_NODES = Nodes()


def nodes_with(outer: ast.AST, key: Key, value: Hashable = True) -> Nodes:
    """The nodes in `outer` for which `key` gives this value, as `ast.walk` orders them. None and False match nothing.

    `nodes_with(tree, callee_of, "backward")` walks the tree once, and then knows the calls of every other name too.
    """
    return _groups(outer, ast.walk, key).get(value, _NO_NODES)


def own_nodes_with(scope: ast.AST, key: Key, value: Hashable = True) -> Nodes:
    """The same for a function or module, without the nodes of the functions inside it."""
    return _groups(scope, own_nodes, key).get(value, _NO_NODES)


@cached
def _groups(outer: ast.AST, walk: Callable[[ast.AST], Iterable[ast.AST]], key: Key) -> dict[Hashable, Nodes]:
    groups: dict[Hashable, list[ast.AST]] = {}
    for node in walk(outer):
        if hasattr(node, "lineno") and (value := key(node)) not in (None, False):
            groups.setdefault(value, []).append(node)
    return {value: Nodes(nodes) for value, nodes in groups.items()}


def calls_of(name: str | None, outer: ast.AST) -> Nodes:
    return nodes_with(outer, callee_of, name)


def uses_of(name: str, outer: ast.AST) -> list[ast.Name]:
    return list(nodes_with(outer, variable_name, name).in_source_order)


def uses_of_attribute(name: str, outer: ast.AST) -> Nodes:
    return nodes_with(outer, _attribute_name, name)


def functions_named(name: str | None, outer: ast.AST) -> Nodes:
    return nodes_with(outer, _function_name, name)


def holder_spelling(node: ast.AST | None) -> str | None:
    return spelling_of(node) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) else None


@cached
def imports_of(tree: ast.Module) -> list[ast.Import | ast.ImportFrom]:
    """Those at the top level."""
    return [each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom)]


def variable_name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else None


def _attribute_name(node: ast.AST) -> str | None:
    return node.attr if isinstance(node, ast.Attribute) else None


def _function_name(node: ast.AST) -> str | None:
    return node.name if isinstance(node, ast.FunctionDef) else None
