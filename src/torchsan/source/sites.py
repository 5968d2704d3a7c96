"""From a running instruction, `(code, f_lasti)`, to the expression that it belongs to."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice
from types import CodeType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from torchsan.source import cells
from torchsan.source.files import character_column, quiet_compiler
from torchsan.source.lines import lines_at, remember
from torchsan.source.location import Location
from torchsan.source.paths import absolute

if TYPE_CHECKING:
    from executing import Source

_Span = tuple[int, int, int, int]  # line, byte offset, end line, end byte offset


def locate(code: CodeType, lasti: int) -> Location:
    """The range of the node that `node_at` gives, or the best that the code object knows. Never raises."""
    return _locate(code, code.co_filename, code.co_qualname, _cell_number(code.co_filename), lasti)


# Equal code objects may come from different files, classes and runs of a cell, so those are part of the key.
@lru_cache(maxsize=4096)
def _locate(code: CodeType, filename: str, name: str, cell: int | None, lasti: int) -> Location:
    node = node_at(code, lasti)
    lines = linecache.getlines(filename)
    line, start, end_line, end = _span_of(node) if node else _span_at(code, lasti, lines)

    def column(number: int, offset: int) -> int:
        return character_column(lines[number - 1], offset) if 0 < number <= len(lines) else offset + 1

    function = None if name == "<module>" or name.startswith("<cell line") else name
    location = Location(absolute(filename), line, column(line, start), end_line, column(end_line, end), function, cell)
    return _in_notebook(location, lines) if cells.cell_of(filename) else location


def _in_notebook(location: Location, compiled: list[str]) -> Location:
    """The place in the notebook's file. IPython has cut the indentation of a whole cell, and a leading `%time`."""
    location = replace(location, path=cells.notebook or location.path, cell=cells.cell_of(location.path))
    written = lines_at(location)

    def cut(line: int) -> int:
        if line > min(len(written), len(compiled)):
            return 0
        return max(written[line - 1].rfind(compiled[line - 1].rstrip()), 0)

    start, end = location.column + cut(location.line), location.end_column + cut(location.end_line)
    return replace(location, column=start, end_column=end)


def node_at(code: CodeType, lasti: int) -> ast.AST | None:
    """The expression or statement that the instruction carries out, with `.parent` links. Its module has `.text`.

    Every instruction that acts on the target of an assignment (`a[i] = v`, `a[i] += v`, `a.data = v`) gives the
    whole statement. None where the source is missing or no longer matches.
    """
    return _node_at(code, code.co_filename, lasti)


@lru_cache(maxsize=4096)
def _node_at(code: CodeType, filename: str, lasti: int) -> ast.AST | None:
    try:
        source = _source_of(code)
        if source.tree is None:
            return None
        vars(source.tree)["text"] = source.text
        span = _span_at(code, lasti, [])
        frame: Any = SimpleNamespace(f_code=code, f_lasti=lasti, f_lineno=span[0], f_globals={})
        with quiet_compiler():
            node: ast.AST | None = source.executing(frame).node
        # `executing` gives up on rewritten code, such as pytest's assertions, whose positions are still right.
        node = node or _node_spanning(source.tree, span)
    except Exception:
        return None
    return node and _whole_assignment(node)


def _source_of(code: CodeType) -> Source:
    from executing import Source

    if code.co_filename == "<string>":
        command, codes = _command()
        if not command or code not in codes:  # `exec` uses the same file name as `python -c`
            return Source._for_filename_and_lines("<string>", ())
        remember("<string>", command)
    elif cells.notebook and code.co_filename not in linecache.cache and (cell := cells.cell_of(code.co_filename)):
        # A worker has been sent a function of the kernel's, without its source.
        remember(code.co_filename, "\n".join(lines_at(Location(cells.notebook, 1, 1, 1, 1, cell=cell))))
    # Parsing repeats the warnings that the program already gave when it was compiled.
    with quiet_compiler():
        return Source.for_filename(code.co_filename)


@cache
def _command() -> tuple[str, list[CodeType]]:
    """The text after `python -c`, and all code objects that it compiles to."""

    def nested(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from nested(constant)

    if "-c" not in sys.orig_argv[:-1]:
        return "", []
    command = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    try:
        with quiet_compiler():
            return command, list(nested(compile(command, "<string>", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):  # the flag was the script's own
        return "", []


def _span_at(code: CodeType, lasti: int, lines: list[str]) -> _Span:
    line, end_line, start, end = next(islice(code.co_positions(), max(lasti, 0) // 2, None), (None,) * 4)
    if line and end_line and start is not None and end is not None:
        return line, start, end_line, end
    # There are no columns under -X no_debug_ranges: take the whole line.
    line = line or max(code.co_firstlineno, 1)
    text = lines[line - 1].rstrip().encode(errors="replace") if line <= len(lines) else b""
    return line, len(text) - len(text.lstrip()), line, len(text)


def _span_of(node: Any) -> _Span:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _node_spanning(tree: ast.AST, span: _Span) -> ast.AST | None:
    matches = [node for node in ast.walk(tree) if isinstance(node, ast.expr | ast.stmt) and _span_of(node) == span]
    return matches[-1] if matches else None  # the innermost


def _whole_assignment(node: ast.AST) -> ast.AST | None:
    target: Any = node
    while isinstance(getattr(target, "ctx", None), ast.Store):
        target = target.parent
    if isinstance(target, ast.Assign | ast.AugAssign | ast.AnnAssign):
        return target
    return node if hasattr(node, "lineno") else None


def _cell_number(filename: str) -> int | None:
    """The execution count of the IPython cell that has this file name."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    compiler = getattr(get_ipython and get_ipython(), "compile", None)
    number: int | None = getattr(compiler, "_filename_map", {}).get(filename)
    return number
