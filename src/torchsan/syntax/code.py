"""One file's syntax tree, and small changes to its text that leave the layout alone."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from torchsan.source.edits import Edit
from torchsan.source.files import Source
from torchsan.source.location import Location
from torchsan.syntax.caching import cached
from torchsan.syntax.index import Nodes, imports_of, nodes_with
from torchsan.syntax.nodes import (
    FUNCTIONS,
    Notebook,
    ancestors,
    block_of,
    link,
    module_of,
    notebook_of,
    place_of,
    statement_of,
)

_TIGHT = ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.ListComp


class Change(NamedTuple):
    """An edit, with the file that it is for."""

    path: str
    edit: Edit


def code_of(node: ast.AST) -> Code:
    """The file or cell that a node belongs to."""
    code: Code = module_of(node).code
    return code


def is_displayed(statement: ast.AST) -> bool:
    """Whether it is the expression at the end of a cell, whose value a notebook shows and keeps. A `;` hides it."""
    code = code_of(statement)
    if not isinstance(statement, ast.Expr) or code.source.cell is None or statement is not code.tree.body[-1]:
        return False
    return not code.source.text[code.source.span(statement)[1] :].lstrip(" \t").startswith(";")


class Code:
    """The text of one file or cell, with its tree. Its methods quote nodes, and describe changes without making them.

    Making one links each node to its parent, which the rest of this package relies on. That takes about as long as
    parsing, so `check` makes one only for a file that needs it.
    """

    def __init__(self, source: Source, tree: ast.Module | None = None) -> None:
        self.source, self.tree = source, tree or source.parse()
        link(self.tree)
        vars(self.tree)["code"] = self

    def location(self, node: Any) -> Location:
        names = [each.name for each in ancestors(node) if isinstance(each, ast.FunctionDef | ast.ClassDef)]
        return self.source.location(node, ".".join(reversed(names)) or None)

    def node_at(self, location: Location) -> Any:
        span = self.source.span(location) if location.end_line <= len(self.source.lines) else None
        matches = [each for each in self.nodes_on(location.line) if self.source.span(each) == span]
        return matches[-1] if matches else None

    def nodes_on(self, line: int) -> Nodes:
        """The expressions and statements that start there, the outer ones first."""
        return nodes_with(self.tree, _line_of, line)

    def text(self, node: Any) -> str:
        """Source that can stand anywhere: a node that relies on brackets around it to span lines is put on one."""
        text = self.source.text_of(node)
        if isinstance(node, ast.expr) and re.search(r"[\r\n]", text) and not _is_expression(text):
            return f"({text})" if "#" in text else ast.unparse(node)
        return text

    def tight(self, node: Any) -> str:
        """Source to which `.clone()` can be appended."""
        return self.text(node) if isinstance(node, _TIGHT) else f"({self.text(node)})"

    def quote(self, node: Any) -> str:
        """Source for a message, always on one line: as written, if that is one."""
        return self.source.text_of(node) if node.lineno == node.end_lineno else ast.unparse(node).partition("\n")[0]

    def quote_operand(self, node: Any) -> str:
        """The same, in brackets unless it can stand after a sign or before `.clone()` as it is."""
        return self.quote(node) if isinstance(node, (*_TIGHT, ast.Constant)) else f"({self.quote(node)})"

    def arguments(self, call: ast.Call, skip: int = 0) -> str:
        return ", ".join(self.text(each) for each in (*call.args[skip:], *call.keywords))

    def fresh_name(self, near: ast.AST, wish: str) -> str:
        """A name that hides nothing which this function can see."""
        outermost: list[Any] = [each for each in ancestors(near) if isinstance(each, FUNCTIONS)][-1:] or [self.tree]
        return _fresh_name(outermost[0], wish)

    # Changes

    def splice(self, start: int, end: int, text: str) -> list[Change]:
        return [Change(self.source.path, Edit(start, end, text))]

    def replace(self, node: Any, text: str) -> list[Change]:
        return self.splice(*self.source.span(node), text)

    def wrap(self, node: Any, before: str, after: str) -> list[Change]:
        start, end = self.source.span(node)
        return self.splice(start, start, before) + self.splice(end, end, after)

    def append(self, node: Any, suffix: str) -> list[Change]:
        return self.wrap(node, "", suffix) if isinstance(node, _TIGHT) else self.wrap(node, "(", f"){suffix}")

    def rename(self, call: ast.Call, name: str) -> list[Change]:
        """Call another function of the same owner."""
        old = call.func.attr if isinstance(call.func, ast.Attribute) else self.text(call.func)
        end = self.source.span(call.func)[1]
        return self.splice(end - len(old), end, name)

    def drop_keyword(self, call: ast.Call, name: str) -> list[Change]:
        items: list[Any] = [*call.args, *call.keywords]
        items.sort(key=self.source.span)
        at = next(at for at, each in enumerate(items) if getattr(each, "arg", None) == name)
        start, end = self.source.span(items[at])
        if at:
            start = self.source.text.rindex(",", self.source.span(items[at - 1])[1], start)
        elif len(items) > 1:
            end = self.source.span(items[1])[0]
        return self.splice(start, end, "")

    def indentation(self, statement: ast.stmt) -> str | None:
        """None if something else stands before it on its line."""
        before = self.source.lines[statement.lineno - 1][: self.source.location(statement).column - 1]
        return None if before.strip() else before

    @cached
    def step(self) -> str:
        """One level of this file's indentation."""
        bodies = (each.body for each in self.tree.body if isinstance(getattr(each, "body", None), list))  # type: ignore[attr-defined]
        return next(filter(None, (self.indentation(body[0]) for body in bodies)), "    ")

    def before(self, node: ast.AST, *lines: str) -> list[Change]:
        """New lines before the statement that holds the node."""
        statement = statement_of(node)
        start, indentation = self.source.span(statement)[0], self.indentation(statement)
        gap = "; " if indentation is None else f"\n{indentation}"
        return self.splice(start, start, gap.join([*lines, ""]))

    def after(self, node: ast.AST, *lines: str) -> list[Change]:
        statement = statement_of(node)
        end, indentation = self.source.span(statement)[1], self.indentation(statement)
        rest = self._rest_of_line(statement)
        if indentation is None or rest.strip()[:1] not in ("", "#"):
            return self.splice(end, end, "; ".join(["", *lines]))
        return self.splice(end + len(rest), end + len(rest), f"\n{indentation}".join(["", *lines]))

    def remove(self, statement: ast.stmt) -> list[Change]:
        """Its comment stays."""
        start, end = self.source.span(statement)
        rest = self._rest_of_line(statement)
        if len(block_of(statement)) == 1 or self.indentation(statement) is None or rest.strip()[:1] == ";":
            return self.replace(statement, "pass")
        if rest.strip():
            return self.splice(start, end + len(rest) - len(rest.lstrip()), "")
        lines, first, last = self.source.lines, statement.lineno, statement.end_lineno or statement.lineno
        if last < len(lines) and not lines[last].strip() and (first == 1 or not lines[first - 2].strip()):
            last += 1  # two gaps would meet
        end = self.source.offset(last + 1, 1) if last < len(lines) else len(self.source.text)
        return self.splice(self.source.offset(first, 1), end, "")

    def under(self, statement: ast.stmt, context: str) -> list[Change]:
        """Put a statement into a `with` block: the one just above it, if that is the same."""
        (block, at), (start, end) = place_of(statement), self.source.span(statement)
        step, indentation = self.step(), self.indentation(statement)
        if indentation is None:
            return self._under_after_colon(statement, context) if len(block) == 1 else []
        above = block[at - 1].items if at and isinstance(block[at - 1], ast.With) else []
        joins = [self.text(each.context_expr) for each in above] == [context]
        changes = self.splice(start, start, step if joins else f"with {context}:\n{indentation}{step}")
        if not re.search("\"\"\"|'''", self.text(statement)):
            for number in range(statement.lineno + 1, (statement.end_lineno or 0) + 1):
                changes += self.splice(self.source.offset(number, 1), self.source.offset(number, 1), step)
        if (
            at + 1 < len(block) and block[at + 1].lineno == statement.end_lineno
        ):  # what follows a semicolon stays outside
            changes += self.splice(end, self.source.span(block[at + 1])[0], f"\n{indentation}")
        return changes

    def _under_after_colon(self, statement: ast.stmt, context: str) -> list[Change]:
        """The body of `for w in weights: w -= 1` has to leave that line."""
        start = self.source.span(statement)[0]
        header = self.source.lines[statement.lineno - 1]
        inner = header.removesuffix(header.lstrip()) + self.step()
        colon = len(self.source.text[:start].rstrip())
        return self.splice(colon, start, f"\n{inner}with {context}:\n{inner}{self.step()}")

    def module(self, name: str) -> tuple[str, list[Change]]:
        """What this file calls a module, and the import to add if it has none."""
        if known := _imported_name(self.tree, name) or _imported_name(notebook_of(self.tree) or self.tree, name):
            return known, []
        return name, list(self._new_import(name))

    @cached
    def _new_import(self, name: str) -> list[Change]:
        imports = imports_of(self.tree)
        plain = [each for each in imports if getattr(each, "module", None) != "__future__"]
        # torch goes beside its own submodules, after whatever the file does to prepare for it.
        related = [each for each in plain if re.match(rf"\w+ {name}\b", self.text(each))]
        if anchors := related or plain:
            first = anchors[0]
            is_apart = not related and re.match(r"\w+ (torch|numpy)", self.text(first)) is not None
            start = self.source.offset(first.lineno, 1)
            return self.splice(start, start, f"import {name}\n\n" if is_apart else f"import {name}\n")
        head = imports or (self.tree.body[:1] if ast.get_docstring(self.tree) is not None else [])
        if head:
            return self.after(head[-1], "", f"import {name}")
        first_statement = self.tree.body[0]
        line = min(each.lineno for each in (first_statement, *getattr(first_statement, "decorator_list", ())))
        return self.splice(self.source.offset(line, 1), self.source.offset(line, 1), f"import {name}\n\n")

    def unused_imports(self, gone: ast.AST, kept: ast.AST | None = None) -> list[Change]:
        """Remove each import whose only uses lie in `gone`, outside its part `kept`."""
        leaving = set(ast.walk(gone)) - set(ast.walk(kept) if kept else ())
        names = [each for each in ast.walk(self.tree) if isinstance(each, ast.Name)]
        unused = {each.id for each in names if each in leaving} - {each.id for each in names if each not in leaving}
        imports = imports_of(self.tree)
        # Only the standard library's copy: importing anything else may have effects.
        lone = (each for each in imports if re.fullmatch(r"import copy|from copy import \w+", self.text(each)))
        return [change for each in lone if each.names[0].name in unused for change in self.remove(each)]

    def _rest_of_line(self, node: Any) -> str:
        location = self.source.location(node)
        return self.source.lines[location.end_line - 1][location.end_column - 1 :]


class LazyCodes:
    """Parsed files and cells. Each gets its `Code` when that is first asked for."""

    def __init__(self, cells: Sequence[tuple[Source, ast.Module]]) -> None:
        self._trees: dict[str, dict[int | None, ast.Module]] = {}
        self.add(cells)

    def add(self, cells: Sequence[tuple[Source, ast.Module]]) -> None:
        for source, tree in cells:
            self._trees.setdefault(source.path, {})[source.cell] = tree

    def of(self, source: Source) -> Code:
        trees = self._trees[source.path]
        tree = trees[source.cell]
        if "code" not in vars(tree):
            if len(trees) > 1 and notebook_of(tree) is None:
                Notebook(list(trees.values()))
            Code(source, tree)
        return code_of(tree)


def _line_of(node: ast.AST) -> int | None:
    return node.lineno if isinstance(node, ast.expr | ast.stmt) else None


@cached
def _fresh_name(outer: ast.AST, wish: str) -> str:
    names = (wish + (str(at) if at > 1 else "") for at in itertools.count(1))
    inside, at_top = _names_taken_in(outer), _names_defined_by(module_of(outer))
    return next(name for name in names if name not in inside and name not in at_top)


@cached
def _names_taken_in(outer: ast.AST) -> set[str | None]:
    return {getattr(each, field, None) for each in ast.walk(outer) for field in ("id", "arg", "name", "asname")}


@cached
def _names_defined_by(tree: ast.Module) -> set[str | None]:
    return {getattr(each, "name", None) for each in tree.body}


@cached
def _imported_name(files: ast.Module | Notebook, module: str) -> str | None:
    """What the first `import` of the module calls it."""
    imports = (each for tree in getattr(files, "cells", [files]) for each in imports_of(tree))
    for alias in (alias for each in imports if isinstance(each, ast.Import) for alias in each.names):
        if alias.name == module or (alias.name.startswith(f"{module}.") and not alias.asname):
            return alias.asname or module
    return None


def _is_expression(text: str) -> bool:
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return False
    return True
