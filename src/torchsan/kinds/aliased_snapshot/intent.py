"""What the author took an alias for. Where a run cannot tell a record of the past from a handle, its name can."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from functools import lru_cache

from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import ancestors, callee_of, is_within, scope_of, statement_of, uses_of, words_in
from torchsan.syntax.operands import is_method_call, operands_of
from torchsan.syntax.running import node_of
from torchsan.trace.sites import Instruction

BEST = frozenset({"best", "snapshot", "snapshots"})
RECORD = BEST | {"backup", "initial", "orig", "original"}
PAST = RECORD | {"anchor", "anchors", "before", "init", "last", "old", "prev", "previous", "saved", "star", "start"}
AVERAGE = frozenset({"average", "averaged", "avg", "ema", "shadow", "slow"})
HANDLE = frozenset({"alias", "handle", "handles", "live", "shared", "tied", "view"})

_STORING = frozenset({"append", "appendleft", "add", "insert", "push", "put", "store"})
_HOLDING = frozenset({"OrderedDict", "copy", "dict", "list", "tuple", "zip"})


def is_storing(node: ast.AST | None) -> bool:
    return callee_of(node) in _STORING and is_method_call(node)


def speak_of(nodes: Iterable[ast.AST], words: frozenset[str]) -> bool:
    names = (name for node in nodes for name in words_in(node))
    return any(part.lower() in words for name in names for part in re.findall(r"[A-Z]?[a-z]+", name))


@lru_cache(maxsize=4096)
def is_named(instruction: Instruction, words: frozenset[str]) -> bool:
    """Whether what keeps this expression's value has one of these words in its name."""
    return speak_of(_keepers(instruction), words)


def _keepers(instruction: Instruction) -> list[ast.expr]:
    """What the line assigns the value to, or appends it to. Nothing, if it is only an argument of some function."""
    node = node_of(instruction)
    if node is None:
        return []
    for outer in ancestors(node):
        if isinstance(outer, ast.Call) and not is_within(node, outer.func):
            if is_storing(outer):
                return operands_of(outer)[:1]
            if callee_of(outer) not in _HOLDING:
                return []
    statement = statement_of(node)
    return [statement.target] if isinstance(statement, ast.AnnAssign) else getattr(statement, "targets", [])


@lru_cache(maxsize=1024)
def is_edited(instruction: Instruction) -> bool:
    """Whether entries are assigned in the dictionary that this line makes."""
    node = node_of(instruction)
    names = {ast.unparse(each) for each in _keepers(instruction)}
    inside = list(ast.walk(scope_of(node))) if node else []
    edited = [each.value for each in inside if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store)]
    edited += [operands_of(each)[0] for each in inside if callee_of(each) == "update" and is_method_call(each)]
    return any(ast.unparse(each) in names for each in edited)


@lru_cache(maxsize=1024)
def is_asserted(instruction: Instruction) -> bool:
    node = node_of(instruction)
    return node is not None and isinstance(statement_of(node), ast.Assert)


@lru_cache(maxsize=1024)
def is_used_beyond(taken: Instruction, later: Instruction) -> bool:
    """Whether the variable that one line assigns is still used at or after another line of the same function."""
    node = node_of(later)
    names = [each for each in _keepers(taken) if isinstance(each, ast.Name)]
    if node is None or not names or scope_of(names[0]) is not scope_of(node):
        return False
    return bool(uses_of(names[0].id, node) or later_reads(names[0].id, node))
