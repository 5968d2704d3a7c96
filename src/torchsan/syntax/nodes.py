"""Ways around a syntax tree whose nodes know their parents, as those of a `Code` do."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from torchsan.operators import Elements, operator
from torchsan.syntax.caching import cached

FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
LOOPS = ast.For, ast.AsyncFor, ast.While
COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def link(tree: ast.Module) -> None:
    """Give each node its `parent`, as `executing` does."""
    if tree.body and parent_of(tree.body[0]) is not tree:
        for node in ast.walk(tree):
            for child in ast.iter_child_nodes(node):
                vars(child)["parent"] = node


class Notebook:
    """The trees of cells that share their global variables. Making one links them, and tells each its notebook."""

    def __init__(self, cells: Sequence[ast.Module]) -> None:
        self.cells = cells
        for cell in cells:
            link(cell)
            vars(cell)["notebook"] = self


def parent_of(node: ast.AST) -> Any:
    return getattr(node, "parent", None)


def ancestors(node: ast.AST) -> Iterator[Any]:
    while (node := parent_of(node)) is not None:
        yield node


def statement_of(node: ast.AST) -> Any:
    return next(each for each in (node, *ancestors(node)) if isinstance(each, ast.stmt))


def block_of(statement: ast.AST) -> list[Any]:
    """The statements that stand in a row with this one, itself included."""
    return place_of(statement)[0]


def place_of(statement: ast.AST) -> tuple[list[Any], int]:
    """Its block, and its index there."""
    parent = parent_of(statement)
    return _places_in(parent).get(statement, ([], 0)) if parent else ([], 0)


@cached
def _places_in(outer: ast.AST) -> dict[ast.AST, tuple[list[Any], int]]:
    blocks = (getattr(outer, field, None) for field in ("body", "orelse", "finalbody"))
    return {each: (block, at) for block in blocks if isinstance(block, list) for at, each in enumerate(block)}


def statements_after(statement: ast.AST) -> Iterator[Any]:
    """The rest of its block."""
    block, at = place_of(statement)
    return map(block.__getitem__, range(at + 1, len(block)))


def scope_of(node: ast.AST) -> Any:
    """The function or module around the node."""
    return next(each for each in ancestors(node) if isinstance(each, (*FUNCTIONS, ast.Module)))


def class_of(node: ast.AST) -> ast.ClassDef | None:
    return next((each for each in ancestors(node) if isinstance(each, ast.ClassDef)), None)


def module_of(node: ast.AST) -> Any:
    return [node, *ancestors(node)][-1]


def notebook_of(node: ast.AST) -> Notebook | None:
    """None unless there are other cells."""
    return getattr(module_of(node), "notebook", None)


@cached
def own_nodes(scope: ast.AST) -> Sequence[Any]:
    """The nodes of a function or module, without those of the functions inside it."""
    inside = (each for each in ast.walk(scope) if each is not scope and hasattr(each, "lineno"))
    return [each for each in inside if scope_of(each) is scope]


def loops_around(node: ast.AST) -> list[Any]:
    """Within its own function, innermost first."""
    scope = scope_of(node)
    return [each for each in ancestors(node) if isinstance(each, LOOPS) and is_within(each, scope)]


def is_within(node: ast.AST, outer: ast.AST) -> bool:
    return node is outer or any(each is outer for each in ancestors(node))


def start_of(node: Any) -> tuple[int, int]:
    return node.lineno, node.col_offset


def end_of(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def same(a: ast.AST, b: ast.AST) -> bool:
    """Whether two nodes are spelt alike, layout aside."""
    return type(a) is type(b) and spelling_of(a) == spelling_of(b)


def spelling_of(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else ast.unparse(node)


def chain_end(node: ast.AST) -> ast.AST:
    """`x[i].view(-1).add_(1)` for `x[i]`."""
    while True:
        parent = parent_of(node)
        is_receiver = isinstance(parent, ast.Subscript | ast.Attribute) and parent.value is node
        if not is_receiver and not (isinstance(parent, ast.Call) and parent.func is node):
            return node
        node = parent


def callee_of(node: ast.AST | None) -> str | None:
    """`relu` for `F.relu(x)` and for `x.relu()`."""
    if not isinstance(node, ast.Call):
        return None
    return node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", None)


def keyword_of(node: ast.AST | None, name: str) -> ast.expr | None:
    keywords = node.keywords if isinstance(node, ast.Call) else []
    return next((each.value for each in keywords if each.arg == name), None)


def sign_of(operation: ast.operator) -> str:
    return ast.unparse(ast.BinOp(ast.Name("a"), operation, ast.Name("b")))[2:-2]


def asks_for_metadata(node: ast.AST) -> bool:
    """Whether this expression is there only to give its shape, type or device."""
    parent = parent_of(node)
    if isinstance(parent, ast.Attribute):
        return operator(parent.attr).elements is Elements.IGNORED
    return callee_of(parent) == "len"


def words_in(node: ast.AST) -> list[str]:
    """The names of variables and attributes, and the strings, in an expression."""
    words = (getattr(each, field, None) for each in ast.walk(node) for field in ("id", "attr", "value"))
    return [word for word in words if isinstance(word, str)]


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
