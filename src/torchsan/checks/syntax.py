"""Questions about the source around a running instruction."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from types import CodeType
from typing import Any

from torch import Tensor

from torchsan.source.files import character_column
from torchsan.source.lines import lines_at
from torchsan.source.location import Location
from torchsan.source.sites import locate, node_at, text_of
from torchsan.trace.sites import CallSite, Instruction

FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
LOOPS = ast.For, ast.AsyncFor, ast.While
_MODULES = frozenset({"torch", "F", "functional", "init", "dist", "distributed", "linalg", "special"})
_METADATA = frozenset(
    {"device", "dim", "dtype", "is_contiguous", "ndim", "nelement", "numel", "shape", "size", "stride"}
)
_LONGEST_QUOTE = 90


def node_of(place: CallSite | Instruction) -> ast.AST | None:
    return node_at(place.code, place.lasti)


def parent_of(node: ast.AST) -> Any:
    return getattr(node, "parent", None)


def ancestors(node: ast.AST) -> Iterator[Any]:
    while (node := parent_of(node)) is not None:
        yield node


def statement_of(node: ast.AST) -> Any:
    return next(each for each in (node, *ancestors(node)) if isinstance(each, ast.stmt))


def block_of(statement: ast.AST) -> list[Any]:
    """The statements that stand in a row with this one, itself included."""
    blocks = (getattr(parent_of(statement), field, None) for field in ("body", "orelse", "finalbody"))
    return next((each for each in blocks if isinstance(each, list) and statement in each), [])


def chain_end(node: ast.AST) -> ast.AST:
    """`x[i].view(-1).add_(1)` for `x[i]`."""
    while True:
        parent = parent_of(node)
        is_receiver = isinstance(parent, ast.Subscript | ast.Attribute) and parent.value is node
        if not is_receiver and not (isinstance(parent, ast.Call) and parent.func is node):
            return node
        node = parent


def asks_for_metadata(node: ast.AST) -> bool:
    """Whether this expression is there only to give its shape, type or device."""
    parent = parent_of(node)
    return (isinstance(parent, ast.Attribute) and parent.attr in _METADATA) or callee_of(parent) == "len"


def words_in(node: ast.AST) -> list[str]:
    """The names of variables and attributes, and the strings, in an expression."""
    words = (getattr(each, field, None) for each in ast.walk(node) for field in ("id", "attr", "value"))
    return [word for word in words if isinstance(word, str)]


def scope_of(node: ast.AST) -> Any:
    return next(each for each in ancestors(node) if isinstance(each, (*FUNCTIONS, ast.Module)))


def module_of(node: ast.AST) -> Any:
    return [node, *ancestors(node)][-1]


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


def callee_of(node: ast.AST | None) -> str | None:
    """`relu` for `F.relu(x)` and for `x.relu()`."""
    if not isinstance(node, ast.Call):
        return None
    return node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", None)


def keyword_of(node: ast.AST | None, name: str) -> ast.expr | None:
    keywords = node.keywords if isinstance(node, ast.Call) else []
    return next((each.value for each in keywords if each.arg == name), None)


def is_method_call(node: ast.AST | None) -> bool:
    """True for `x.relu()`, false for `torch.relu(x)`."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return False
    return ast.unparse(node.func.value).rpartition(".")[2] not in _MODULES


def operands_of(node: ast.AST | None) -> list[ast.expr]:
    """The receiver, if there is one, and then the positional arguments."""
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if not isinstance(node, ast.Call):
        return []
    return [node.func.value, *node.args] if is_method_call(node) else list(node.args)  # type: ignore[attr-defined]


def written_by(node: ast.AST | None) -> ast.expr | None:
    """The expression that this statement or call writes to, as far as its spelling shows."""
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.Assign):
        return next((each for each in node.targets if isinstance(each, ast.Subscript)), None)
    if (out := keyword_of(node, "out")) is not None:
        return out
    name = callee_of(node) or ""
    if (name.endswith("_") and not name.endswith("__")) or keyword_of(node, "inplace") is not None:
        return next(iter(operands_of(node)), None)
    return None


def holder_of(node: ast.AST | None) -> ast.AST | None:
    """`self.x` in `self.x[0].view(-1).data`: the expression that holds the tensor, without the views of it."""
    while True:
        if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and node.attr in ("data", "T", "mT")):
            node = node.value
        elif is_method_call(node) and hasattr(Tensor, callee_of(node) or ""):
            node = operands_of(node)[0]
        else:
            return node


def root_name(node: ast.AST | None) -> ast.Name | None:
    """The holder, if that is a plain variable."""
    holder = holder_of(node)
    return holder if isinstance(holder, ast.Name) else None


def uses_of(name: str, scope: ast.AST) -> list[ast.Name]:
    return sorted((each for each in ast.walk(scope) if isinstance(each, ast.Name) and each.id == name), key=start_of)


def quote(code: CodeType, node: ast.AST) -> str:
    """Source for a help line: as written if that is one line."""
    text = text_of(code, node)
    return text if "\n" not in text else ast.unparse(node)


def as_receiver(code: CodeType, node: ast.AST) -> str:
    """Source to which `.clone()` can be appended."""
    is_tight = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    return quote(code, node) if is_tight else f"({quote(code, node)})"


def followed_by(code: CodeType, node: ast.AST | None, call: str = ".clone()") -> str | None:
    return None if node is None else as_receiver(code, node) + call


def offer(advice: str, source: str | None) -> str:
    """A help line, with the source to write if that is known and short."""
    return f"{advice}: `{source}`" if source and len(source) <= _LONGEST_QUOTE else advice


def location_near(place: CallSite | Instruction, node: Any) -> Location:
    """The range of another node of the same file."""
    near = locate(place.code, place.lasti)
    lines = lines_at(near)

    def column(line: int, offset: int) -> int:
        return character_column(lines[line - 1], offset) if line <= len(lines) else offset + 1

    names = [each.name for each in ancestors(node) if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    return replace(
        near,
        line=node.lineno,
        column=column(*start_of(node)),
        end_line=node.end_lineno,
        end_column=column(*end_of(node)),
        function=".".join(reversed(names)) or None,
    )


def source_of(site: CallSite) -> str:
    node = node_of(site)
    return quote(site.code, node) if node else ""
