"""Takes statements out of their place and writes them elsewhere, with their comments and the blocks around them."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torchsan.fix.plan import NoEdit
from torchsan.kinds.stale_weights.cures.dataflow import header_of
from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.nodes import ancestors, block_of, is_within, parent_of, scope_of, statement_of
from torchsan.syntax.scopes import Variable, variable_of

Renaming = Mapping[Variable, str]


def compounds_around(node: ast.AST) -> list[Any]:
    """The `if`, `with` and loop statements around it in its function, outermost first."""
    scope = scope_of(node)
    inside = (each for each in ancestors(statement_of(node)) if each is not scope and is_within(each, scope))
    return [each for each in inside if isinstance(each, ast.stmt)][::-1]


def lifted(node: ast.AST, block: Sequence[ast.stmt]) -> Any:
    """The statement of the block that holds the node, if one does."""
    return next((each for each in block if is_within(node, each)), None)


def common_block(nodes: Sequence[ast.AST]) -> list[Any]:
    """The innermost block that holds all these nodes of one function."""
    blocks = map(block_of, [statement_of(nodes[0]), *reversed(compounds_around(nodes[0]))])
    return next(block for block in blocks if all(lifted(each, block) for each in nodes))


def indentation_of(statement: Any) -> str:
    line: str = code_of(statement).source.lines[statement.lineno - 1]
    return line.removesuffix(line.lstrip())


def on_own_lines(statements: Sequence[Any]) -> list[Change]:
    """Break up each line that one of these shares with another statement, or with its block's header."""
    changes = []
    for statement in statements:
        code, block = code_of(statement), block_of(statement)
        is_after_colon = code.indentation(block[0]) is None
        indentation = indentation_of(block[0]) + (code.step() if is_after_colon else "")
        for each in block:
            if code.indentation(each) is None and (is_after_colon or each.lineno == statement.end_lineno):
                start = code.source.span(each)[0]
                changes += code.splice(len(code.source.text[:start].rstrip("; \t")), start, f"\n{indentation}")
    return changes


def _comment_lines(statement: Any) -> int:
    """How many lines of comment stand directly above it."""
    lines, block = code_of(statement).source.lines, block_of(statement)
    at = block.index(statement)
    top, first = block[at - 1].end_lineno if at else 0, statement.lineno
    while first - 1 > max(top, 1) and lines[first - 2].lstrip().startswith("#"):
        first -= 1
    return int(statement.lineno - first)


def _first_line(statement: Any, moving: Collection[Any]) -> int:
    """A comment above it moves too, unless it is the heading of a paragraph of which a part stays."""
    first, block = statement.lineno - _comment_lines(statement), block_of(statement)
    at = block.index(statement)
    if at and block[at - 1].end_lineno == first - 1:
        return int(first)
    for above, below in zip(block[at:], block[at + 1 :], strict=False):
        if below.lineno > above.end_lineno + 1:
            break
        if below not in moving:
            return int(statement.lineno)
    return int(first)


def _with_emptied_blocks(statements: Sequence[Any]) -> list[Any]:
    """A compound statement stands for its whole body."""
    found = list(statements)
    for parent in [*dict.fromkeys(map(parent_of, statements))]:
        is_plain = isinstance(parent, ast.With | ast.If | ast.For) and not getattr(parent, "orelse", None)
        if is_plain and all(each in found for each in parent.body):
            return _with_emptied_blocks([each for each in found if each not in parent.body] + [parent])
    return found


def cut(statements: Sequence[Any]) -> list[Change]:
    """Remove statements that stand on lines of their own. Where two gaps would meet, one goes."""
    if not statements:
        return []
    code, whole = code_of(statements[0]), _with_emptied_blocks(statements)
    lines = code.source.lines
    gone = {at for each in whole for at in range(_first_line(each, whole), each.end_lineno + 1)}
    for at in sorted(gone):
        above = max((each for each in range(1, at) if each not in gone), default=None)
        is_after_gap = above is None or not lines[above - 1].strip() or lines[above - 1].rstrip().endswith(":")
        if is_after_gap and at < len(lines) and not lines[at].strip():
            gone.add(at + 1)
    ends = _line_starts(code)
    return [change for at in sorted(gone) for change in code.splice(ends[at - 1], ends[at], "")]


def renamed(node: Any, renaming: Renaming, span: tuple[int, int] | None = None) -> str:
    """The node's text, or that of a span around it, with some variables spelt otherwise."""
    source = code_of(node).source
    start, end = span or source.span(node)
    text = source.text[start:end]
    for name in sorted((each for each in ast.walk(node) if isinstance(each, ast.Name)), key=source.span, reverse=True):
        first, last = source.span(name)
        if (new := renaming.get(variable_of(name.id, name))) and start <= first and last <= end:
            text = text[: first - start] + new + text[last - start :]
    return text.replace("\r\n", "\n")


def _lines(node: Any, span: tuple[int, int], renaming: Renaming) -> list[str]:
    """Without the node's own indentation."""
    for each in (each for each in ast.walk(node) if isinstance(each, ast.Constant | ast.JoinedStr)):
        if each.end_lineno != each.lineno and code_of(node).source.text_of(each).endswith(('"""', "'''")):
            raise NoEdit("a statement that would have to move holds a string of several lines")
    return [line.removeprefix(indentation_of(node)) for line in renamed(node, renaming, span).split("\n")]


def header_lines(compound: Any, renaming: Renaming | None = None) -> list[str]:
    source = code_of(compound).source
    last = header_of(compound)[-1]
    end = source.span((last.optional_vars or last.context_expr) if isinstance(last, ast.withitem) else last)[1]
    lines = _lines(compound, (source.span(compound)[0], source.text.index(":", end) + 1), renaming or {})
    return [lines[0].replace("elif", "if", 1) if lines[0].startswith("elif") else lines[0], *lines[1:]]


def rendered(
    pieces: Sequence[tuple[Any, Sequence[Any]]], moving: Sequence[Any] = (), renaming: Renaming | None = None
) -> list[str]:
    """The lines of statements, each under the headers of the compounds given with it. Those `moving` bring comments."""
    lines: list[str] = []
    whole = _with_emptied_blocks(moving)
    is_open: Sequence[Any] = ()
    for statement, compounds in pieces:
        code = code_of(statement)
        source = code.source
        for depth, each in enumerate([*compounds, statement]):
            if each in is_open:
                continue
            is_moving = any(is_within(each, outer) for outer in whole)
            first = _first_line(each, [*whole, *moving]) if is_moving else each.lineno
            new = [line.strip() for line in source.lines[first - 1 : each.lineno - 1]]
            if each is not statement:
                new += header_lines(each, renaming)
            else:
                start, end = source.span(each)
                line_end = source.offset(each.end_lineno, len(source.lines[each.end_lineno - 1]) + 1)
                new += _lines(each, (start, line_end if is_moving else end), renaming or {})
            lines += indented(new, code.step() * depth)
        is_open = compounds
    return lines


def body_lines(block: Sequence[Any], renaming: Renaming) -> list[str]:
    """A run of statements just as it is written, with its comments and gaps."""
    if not block:
        return []
    source, lines = code_of(block[0]).source, list[str]()
    for each in block:
        start, end = source.span(each)
        first = each.lineno - _comment_lines(each)
        if code_of(each).indentation(each) is not None:
            lines += [""] if lines and not source.lines[first - 2].strip() else []
            lines += [line.strip() for line in source.lines[first - 1 : each.lineno - 1]]
        rest = source.lines[each.end_lineno - 1][source.location(each).end_column - 1 :]
        lines += _lines(each, (start, end + (len(rest) if rest.lstrip().startswith("#") else 0)), renaming)
    return lines


def indented(lines: Sequence[str], indentation: str) -> list[str]:
    return [indentation + line if line else "" for line in lines]


def paste_before(statement: Any, lines: Sequence[str]) -> list[Change]:
    """Below its comment, if that heads a paragraph, and else above it."""
    code, block = code_of(statement), block_of(statement)
    first, at = statement.lineno - _comment_lines(statement), block.index(statement)
    is_own = at and block[at - 1].end_lineno == first - 1 and not isinstance(block[at - 1], ast.Pass)
    start = code.source.offset(first if is_own else statement.lineno, 1)
    return code.splice(start, start, "".join(f"{line}\n" for line in indented(lines, indentation_of(statement))))


def paste_after(statement: Any, lines: Sequence[str]) -> list[Change]:
    """The lines must have their indentation."""
    code = code_of(statement)
    if statement.end_lineno == len(code.source.lines) and not code.source.text.endswith(("\n", "\r")):
        return code.splice(len(code.source.text), len(code.source.text), "".join(f"\n{line}" for line in lines))
    end = _line_starts(code)[statement.end_lineno]
    return code.splice(end, end, "".join(f"{line}\n" for line in lines))


def _line_starts(code: Code) -> list[int]:
    """And the end of the text."""
    return [code.source.offset(at + 1, 1) for at in range(len(code.source.lines))] + [len(code.source.text)]


def replace_by(statement: Any, lines: Sequence[str]) -> list[Change]:
    """A comment at the end of its line goes above the new lines."""
    code = code_of(statement)
    start, end = code.source.span(statement)
    rest = code.source.lines[statement.end_lineno - 1][code.source.location(statement).end_column - 1 :]
    if rest.lstrip().startswith("#") and not hasattr(statement, "body"):
        lines, end = [rest.strip(), *lines], end + len(rest)
    return code.splice(start, end, "\n".join(indented(lines, indentation_of(statement))).lstrip())
