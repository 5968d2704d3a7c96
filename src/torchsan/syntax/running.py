"""From a place in a running program to its node, and so to its file's `Code`."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, Protocol

from torchsan.source.files import Source, SourceError
from torchsan.source.lines import lines_at
from torchsan.source.location import Location
from torchsan.source.sites import locate, node_at
from torchsan.syntax.caching import forget
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import Notebook, module_of


class Running(Protocol):
    """An instruction of a running program, such as a `CallSite`."""

    @property
    def code(self) -> CodeType: ...
    @property
    def lasti(self) -> int: ...


def node_of(place: Running | Location) -> ast.AST | None:
    """The expression or statement at that place, or None if its source is missing. `code_of(node)` gives its file.

    The nodes of instructions share one tree for each file. Those of locations share another.
    """
    if isinstance(place, Location):
        code = _parsed(Source(place.path, "\n".join(lines_at(place)), cell=place.cell))
        return code.node_at(place) if code else None
    node = node_at(place.code, place.lasti)
    if node is not None:
        tree = module_of(node)
        known = getattr(tree, "code", None)
        if known is None or known.source.cell is not None:  # a cell that is run again gets a new number
            at = locate(place.code, place.lasti)
            if known is None or known.source.cell != at.cell:
                _code(Source(at.path, tree.text, cell=at.cell), tree)
    return node


def tree_of(function: CodeType) -> ast.Module | None:
    """The file or cell that defines this function, as the tree that the nodes of its instructions share."""
    places: Iterator[Any] = (SimpleNamespace(code=function, lasti=at) for at in range(0, len(function.co_code), 2))
    node = next(filter(None, map(node_of, places)), None)
    return module_of(node) if node else None


@lru_cache(maxsize=64)
def _parsed(source: Source) -> Code | None:
    try:
        return _code(source, source.parse())
    except SourceError:
        return None


def _code(source: Source, tree: ast.Module) -> Code:
    """Of a running notebook's other cells, only the modules that they imported are known."""
    if source.cell is None:
        return Code(source, tree)
    variables = dict(vars(sys.modules["__main__"]))
    modules = [ast.alias(value.__name__, name) for name, value in variables.items() if type(value) is ModuleType]
    imports = ast.fix_missing_locations(ast.Module([ast.Import(modules)], []))
    forget(tree)  # a cell that is run again keeps its tree, but a name in it may now mean another module
    Notebook([tree, imports])
    return Code(source, tree)
