"""Whether a line is run for something other than its values: a time or an error.

Only the program's structure and its real imports decide, never a word in one of its own names or comments.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from itertools import takewhile
from typing import Any

from torchsan.operators import is_in_place, operator
from torchsan.syntax.caching import cached
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import Nodes, imports_of, nodes_with, own_nodes_with, uses_of
from torchsan.syntax.nodes import (
    ancestors,
    block_of,
    callee_of,
    end_of,
    loops_around,
    module_of,
    own_nodes,
    parent_of,
    same,
    scope_of,
    start_of,
    statement_of,
    statements_after,
)
from torchsan.syntax.operands import assignments_among, holder_of, operands_of, written_by
from torchsan.syntax.scopes import variable_of

_CLOCKS = re.compile(
    r"time\.(time|monotonic|perf_counter|process_time|thread_time)(_ns)?|timeit\.default_timer|datetime\.datetime\.now"
)
_EVENTS = re.compile(r"torch\.(\w+\.)?Event")
_TIMERS = re.compile(r"timeit\.(timeit|repeat|Timer)|torch\.utils\.benchmark\.Timer|triton\.testing\.do_bench\w*")
_PROFILERS = re.compile(r"torch\.(autograd\.)?profiler\.profile|cProfile\.Profile")
_EXPECTING = re.compile(r"pytest\.(raises|warns|deprecated_call)")
_EXPECTING_METHODS = re.compile(r"assert(Raises|Warns)\w*")  # of unittest.TestCase
_TEST_IMPORT = re.compile(r"(import|from) (pytest|unittest|hypothesis|torch\.testing)\b")
_LONGEST_ATTEMPT = 2
"""A `try` with more statements than this guards some work, and does not just ask whether a call raises."""


class Purpose(Enum):
    """What a line is run for, as far as the source shows."""

    VALUES = "values"
    UNCLEAR = "unclear"  # it may be a warm-up, but a bug would look the same; this deserves a hint
    TIME = "time"
    ERROR = "error"


@lru_cache(maxsize=1024)
def purpose_of(node: ast.AST) -> Purpose:
    """What the statement that holds this node is run for."""
    statement = statement_of(node)
    if expects_error(statement):
        return Purpose.ERROR
    if _is_tried(statement):
        return _purpose_of_attempt(statement)
    if _is_passed_to_timer(scope_of(node)):
        return Purpose.TIME
    return _timing_of(statement)


def _calls(node: ast.AST, functions: re.Pattern[str]) -> bool:
    return isinstance(node, ast.Call) and functions.fullmatch(qualified_name(node.func) or "") is not None


# Errors


def expects_error(node: ast.AST) -> bool:
    """Whether it stands under `pytest.raises`, `self.assertWarns` or the like, or is such a call."""
    contexts = [node, *(item.context_expr for outer in ancestors(node) for item in getattr(outer, "items", ()))]
    return any(_calls(each, _EXPECTING) or _EXPECTING_METHODS.fullmatch(callee_of(each) or "") for each in contexts)


def _is_tried(statement: ast.stmt) -> bool:
    """Whether it stands in a short `try` or `with suppress(...)`."""
    outer = parent_of(statement)
    catches = bool(getattr(outer, "handlers", ())) or suppresses_errors(outer)
    return catches and len(outer.body) <= _LONGEST_ATTEMPT and statement in outer.body


def _purpose_of_attempt(statement: Any) -> Purpose:
    """A call is no mere probe if a handler changes the same tensor in another way."""
    tensor = holder_of(next(iter(operands_of(getattr(statement, "value", None))), None))
    handling = [each for handler in getattr(parent_of(statement), "handlers", ()) for each in ast.walk(handler)]
    if tensor is None:
        return Purpose.ERROR
    if any(same(each, tensor) for each in map(holder_of, map(written_by, handling)) if each):
        return Purpose.VALUES
    is_assigned = any(same(target, tensor) for target, _ in assignments_among(handling))
    return Purpose.UNCLEAR if is_assigned else Purpose.ERROR


def suppresses_errors(statement: ast.AST) -> bool:
    """Whether this is `with contextlib.suppress(...):`."""
    callees = (getattr(item.context_expr, "func", None) for item in getattr(statement, "items", ()))
    return "contextlib.suppress" in map(qualified_name, callees)


# Tests


def is_in_test(node: ast.AST) -> bool:
    """Whether its function gives no result, and either asserts something further on or lies in a file of tests."""
    function = scope_of(node)
    if isinstance(function, ast.Module) or gives_result(function):
        return False
    later = own_nodes_with(function, _asserts).since(start_of(node))
    return any(start_of(each) > start_of(node) for each in later) or _imports_test_tools(module_of(node))


def _asserts(node: ast.AST) -> bool:
    return isinstance(node, ast.Assert) or (callee_of(node) or "").startswith("assert")


@cached
def _imports_test_tools(tree: ast.Module) -> bool:
    return any(_TEST_IMPORT.match(ast.unparse(each)) for each in imports_of(tree))


@cached
def gives_result(function: ast.AST) -> bool:
    """Whether it returns or yields anything but None."""
    exits = (each for each in own_nodes(function) if isinstance(each, ast.Return | ast.Yield | ast.YieldFrom))
    return isinstance(function, ast.Lambda) or any(each.value and ast.unparse(each.value) != "None" for each in exits)


# Times


def _timing_of(statement: Any, *, follows_calls: bool = True) -> Purpose:
    """Looks at what stands around the statement, past any idle ones, and then around the block that holds it."""
    outer, (before, after) = parent_of(statement), _busy_neighbours(statement)
    if after and _reads_clock(after):
        if before and _reads_clock(before):
            return Purpose.TIME
        # A warm-up makes the call that is then timed.
        is_warm_up = callee_of(getattr(statement, "value", None)) in _callees_timed_from(after)
        return Purpose.TIME if is_warm_up else Purpose.UNCLEAR
    if before or after:
        return Purpose.UNCLEAR if any(map(_is_timed_without_training, loops_around(statement))) else Purpose.VALUES
    if isinstance(outer, ast.FunctionDef) and follows_calls:
        return _timing_of_calls(outer)
    if isinstance(outer, ast.While) and _reads_clock(outer.test):
        return Purpose.TIME
    if not isinstance(outer, ast.For | ast.With | ast.If):
        return Purpose.VALUES
    contexts = [item.context_expr for item in getattr(outer, "items", ())]
    if any(map(_is_own_timer, contexts)):
        return Purpose.TIME
    purpose = _timing_of(outer, follows_calls=follows_calls)
    if _only_repeats(outer) or any(_calls(each, _PROFILERS) for each in contexts):
        return Purpose.UNCLEAR if purpose is Purpose.VALUES else Purpose.TIME
    return purpose


def _busy_neighbours(statement: ast.stmt) -> tuple[ast.stmt | None, ast.stmt | None]:
    """The nearest statements of its block, above and below, that are not idle."""
    busy = _in_block_of(block_of(statement)[0], _is_busy)
    return next(busy.before(start_of(statement)), None), next(busy.since(end_of(statement)), None)


@cached
def _in_block_of(first: ast.stmt, test: Callable[[ast.AST], bool]) -> Nodes:
    return Nodes(filter(test, block_of(first)))


def _is_busy(statement: ast.AST) -> bool:
    return not _is_idle(statement)


@cached
def _callees_timed_from(start: ast.stmt) -> set[str | None]:
    timed = [start, *takewhile(lambda each: not _reads_clock(each), statements_after(start))]
    return {callee_of(node) for each in timed for node in ast.walk(each)} - {None}


@cached
def _is_timed_without_training(loop: Any) -> bool:
    """Whether a loop may be a benchmark of several statements. A training loop is timed too, but for its log."""
    if any(callee_of(each) in ("backward", "step") for each in ast.walk(loop)):
        return False
    _, after = _busy_neighbours(loop)
    if after and _reads_clock(after) and _in_block_of(block_of(loop)[0], _reads_clock).count_before(start_of(loop)):
        return True
    if any(_is_own_timer(item.context_expr) for item in getattr(parent_of(loop), "items", ())):
        return True
    return _reads_clock(loop.test) if isinstance(loop, ast.While) else _only_repeats(loop) and _reads_clock(loop)


@cached
def _timing_of_calls(function: ast.FunctionDef) -> Purpose:
    """For a function that does nothing else. One without arguments that is only handed on may go to a benchmark."""
    uses = variable_of(function.name, function).reads
    if {_timing_of(statement_of(each), follows_calls=False) for each in uses} == {Purpose.TIME}:
        return Purpose.TIME
    is_handed_on = bool(uses) and all(each in getattr(parent_of(each), "args", ()) for each in uses)
    return Purpose.UNCLEAR if is_handed_on and not function.args.args else Purpose.VALUES


def _is_idle(statement: ast.AST) -> bool:
    """Whether it hands no tensor on: it drops an operator's result, counts, prints, or waits for a device."""
    if isinstance(statement, ast.AugAssign):
        return isinstance(statement.op, ast.Add) and ast.unparse(statement.value) == "1"
    if isinstance(statement, ast.For | ast.With | ast.If):
        return all(map(_is_idle, [*statement.body, *getattr(statement, "orelse", ())]))
    if not isinstance(statement, ast.Expr) or _reads_clock(statement):
        return False
    if not isinstance(call := statement.value, ast.Call):
        return True
    name = callee_of(call) or ""
    is_known = name in ("print", "synchronize") or bool(operator(name).namespaces) or is_in_place(name)
    return name not in ("backward", "step") and (is_known or not (call.args or call.keywords))


@cached
def _only_repeats(loop: ast.AST) -> bool:
    """As `for _ in range(n)` does."""
    if not isinstance(loop, ast.For) or callee_of(loop.iter) != "range" or not isinstance(loop.target, ast.Name):
        return False
    return len(uses_of(loop.target.id, loop)) == 1


@cached
def _reads_clock(node: ast.AST) -> bool:
    calls = [each for each in ast.walk(node) if isinstance(each, ast.Call)]
    if any(_calls(each, _CLOCKS) for each in calls):
        return True
    return "record" in map(callee_of, calls) and bool(nodes_with(module_of(node), _makes_event))


def _makes_event(node: ast.AST) -> bool:
    return _calls(node, _EVENTS)


def _is_own_timer(call: ast.AST) -> bool:
    """Whether this calls a function or class of the same file that reads a clock."""
    callee = getattr(call, "func", None)
    return isinstance(callee, ast.Name) and bool(variable_of(callee.id, callee).bindings_that(_reads_clock))


@cached
def _is_passed_to_timer(function: ast.AST) -> bool:
    """As `f` is in `timeit.timeit(f)`. A function that also does real work is not counted."""
    if isinstance(function, ast.FunctionDef) and all(map(_is_idle, function.body)):
        uses: list[Any] = variable_of(function.name, function).reads
    else:
        uses = [function] if isinstance(function, ast.Lambda) else []
    takers = (each for use in uses for each in ancestors(use) if getattr(each, "func", use) is not use)
    return any(_calls(each, _TIMERS) or _is_own_timer(each) for each in takers)
