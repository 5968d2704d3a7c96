"""Words the changes of a rewrite as a help line that can be pasted."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torchsan.source.edits import Edit, apply_edits
from torchsan.source.files import Source
from torchsan.source.paths import shown
from torchsan.syntax.caching import cached
from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.index import Position
from torchsan.syntax.nodes import ancestors, end_of, parent_of, place_of, start_of, statement_of
from torchsan.syntax.operands import holders_of, target_of
from torchsan.syntax.rebinding import later_holder, other_holder
from torchsan.syntax.rewrites import inplace_off, instead_of_writing

_LONGEST_QUOTE = 90
_START, _END = 0, 1  # of a span


class _CannotBeWordedError(Exception):
    """A change fits none of the forms of a help line."""


def help_line(advice: str, changes: Sequence[Change], code: Code, marked: ast.AST | None) -> str:
    """The advice, and then the changes to `code`. `marked` is the node that the finding points at, in any file.

        ADVICE: `NEW`                                 NEW takes the place of the marked statement
        ADVICE: replace `OLD` with `NEW` on line N    OLD stands exactly once in the statement there
        ADVICE: add `NEW` before line N               or after it; indented like the statement there

    Several are joined by ", and ". If there are no changes, or one fits no form, this is the advice alone.
    """
    try:
        parts = list(_Wording(code, marked).parts([each.edit for each in dict.fromkeys(changes)]))
    except _CannotBeWordedError:
        return advice
    parts.sort(key=lambda part: not part.startswith("`"))
    return f"{advice}: {', and '.join(parts)}" if parts else advice


def alternatives(*lines: str | None) -> list[str]:
    """Help lines of which the reader needs one."""
    given = [line for line in lines if line]
    return [line if at == 0 or line.startswith("or ") else f"or {line}" for at, line in enumerate(given)]


def new_tensor_help(write: ast.AST | None, module: str | None = None) -> str:
    """How to leave the target of a write alone. It gives code only where no other holder may wait for the write.

    `module` describes the layer that made the write, as `Finding.module` does.
    """
    if module and "inplace=True" in module:
        path, _, described = module.rpartition(": ")
        where = f" at `{path}`" if path else ""
        advice = f"build the {described.partition('(')[0]}{where} with `inplace=False`"
        if write is not None and isinstance(parent_of(write), ast.Expr):
            return f"{advice}, and keep its result"
        return f"{advice}; other in-place modules can stay"
    holder = next(iter(holders_of(target_of(write))), None)
    if write is not None and (target_of(write) is not None or _is_in_place_layer(write)):
        for rewrite in instead_of_writing(code_of(write), write):
            return help_line(*rewrite, code_of(write), write)
        if holder is not None and (other := other_holder(holder, write) or later_holder(holder, write)):
            return f"write to a `.clone()` of `{quote(holder)}`, unless {other} is meant to see the change"
    return "write to a `.clone()` of it"


def _is_in_place_layer(call: ast.AST) -> bool:
    """For any other call that writes unseen, the source does not show which argument to copy."""
    return isinstance(call, ast.Call) and bool(
        inplace_off(code_of(call), call) or inplace_off(code_of(call), call.func)
    )


class _Wording:
    """Words the edits of one file, for a finding that marks one node."""

    def __init__(self, code: Code, marked: ast.AST | None) -> None:
        self.code, self.source = code, code.source
        own = code_of(marked).source if marked else None
        is_own_file = own is not None and own.path == self.source.path
        is_here = own is not None and is_own_file and own.cell == self.source.cell
        self.marked = self.source.span(statement_of(marked)) if marked and is_here else None
        self.where = ""
        if not is_here:
            self.where = f" of cell {self.source.cell}" if self.source.cell else f" of {shown(self.source.path)}"

    def parts(self, edits: list[Edit]) -> Iterator[str]:
        inner: dict[ast.stmt, list[Edit]] = defaultdict(list)
        for edit in edits:
            if edit.start == edit.end and edit.text.startswith("\n"):
                statement = self._ending_before(edit)
                yield f"add {self._quoted(edit.text, statement)} after {self._line(statement.end_lineno)}"
                continue
            statement = self._holding(edit)
            is_whole_line = edit.text.rstrip(" \t").endswith("\n") and not edit.text.rstrip().endswith(":")
            if edit.start == edit.end and is_whole_line:
                yield f"add {self._quoted(edit.text, statement)} before {self._line(statement.lineno)}"
            else:
                inner[statement].append(edit)
        for statement, its_edits in inner.items():
            yield self._changed(statement, its_edits)

    def _changed(self, statement: Any, edits: list[Edit]) -> str:
        span = self.source.span(statement)
        new = self._edited(span, edits) or "pass"
        if new[0] == "\n":  # it leaves the line of its header
            raise _CannotBeWordedError
        if new[0].isspace():  # it joins the `with` block above it
            block, at = place_of(statement)
            above = block[at - 1]
            new = f"with {self.code.quote(above.items[0].context_expr)}:\n{self.code.indentation(statement)}{new}"
        is_marked = span == self.marked and not _is_compound(statement)
        if not is_marked or len(new) > _LONGEST_QUOTE:
            lines = "\n".join(self.source.lines[statement.lineno - 1 : statement.end_lineno])
            on_its_line = self.code.nodes_on(self.source.line_at(edits[0].start))
            for node in reversed([statement, *(each for each in on_its_line if statement in ancestors(each))]):
                (start, end), old = self.source.span(node), self.source.text_of(node)
                covers = node is statement or all(start <= each.start and each.end <= end for each in edits)
                if covers and node.lineno == node.end_lineno and lines.count(old) == 1:
                    part = self._quoted(new if node is statement else self._edited((start, end), edits), statement)
                    return f"replace {self._quoted(old, statement)} with {part} on {self._line(node.lineno)}"
        if not is_marked:
            raise _CannotBeWordedError
        return self._quoted(new, statement)

    def _edited(self, span: tuple[int, int], edits: list[Edit]) -> str:
        start, end = span
        inside = [Edit(max(each.start, start) - start, min(each.end, end) - start, each.text) for each in edits]
        return apply_edits(Source(self.source.path, self.source.text[start:end]), inside)

    def _holding(self, edit: Edit) -> ast.stmt:
        removed = self.source.text[edit.start : edit.end]
        at = edit.end - len(removed.lstrip())
        nearest = self._last_up_to(at, _START)
        for statement in (each for each in (nearest, *ancestors(nearest)) if isinstance(each, ast.stmt)):
            start, end = self.source.span(statement)
            if start <= at <= end and not self.source.text[end : edit.end].strip():
                return statement
        raise _CannotBeWordedError

    def _ending_before(self, edit: Edit) -> Any:
        statement = self._last_up_to(edit.start, _END)
        added = edit.text.lstrip("\n")
        if added.removesuffix(added.lstrip()) != self.code.indentation(statement):
            raise _CannotBeWordedError  # it follows a whole block
        return statement

    def _last_up_to(self, offset: int, side: int) -> Any:
        """The last statement that starts, or ends, no later than this. Of several that end together, the innermost."""
        statements = _statements_by(self.code.tree, end_of if side == _END else start_of)
        count = bisect_right(statements, offset, key=lambda each: self.source.span(each)[side])
        if not count:
            raise _CannotBeWordedError
        return statements[count - 1]

    def _line(self, number: int) -> str:
        return f"line {number}{self.where}"

    def _quoted(self, text: str, statement: ast.stmt) -> str:
        """On one line, and in backticks. Any further lines of the text are indented to stand by that statement."""
        text = text.strip()
        if "\n" in text or "\r" in text:
            indentation = self.code.indentation(statement)
            try:
                parsed: Any = ast.parse(f"if 1:\n{indentation}{text}").body[0] if indentation else ast.parse(text)
            except SyntaxError:
                raise _CannotBeWordedError from None
            if len(parsed.body) > 1 and any(map(_is_compound, parsed.body)):
                raise _CannotBeWordedError
            text = "; ".join(ast.unparse(each).replace(":\n    ", ": ", 1) for each in parsed.body)
        if "\n" in text or "`" in text:
            raise _CannotBeWordedError
        return f"`{text}`"


@cached
def _statements_by(tree: ast.AST, position: Callable[[ast.stmt], Position]) -> list[ast.stmt]:
    return sorted((each for each in ast.walk(tree) if isinstance(each, ast.stmt)), key=position)


def _is_compound(statement: ast.stmt) -> bool:
    return hasattr(statement, "body") or isinstance(statement, ast.Match)


def quote(node: ast.AST | None) -> str:
    """The node's source on one line, or nothing for no node."""
    return code_of(node).quote(node) if node else ""
