"""Which operations compute with a tensor's elements, and whether the program ever looks at what they give."""

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from torchsan.operators import Elements, operator
from torchsan.operators.families import MATRIX_PRODUCTS
from torchsan.syntax.code import code_of
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import ancestors, asks_for_metadata, callee_of, chain_end, scope_of, statement_of
from torchsan.syntax.operands import written_by

INDEXED_SUMS = frozenset({"index_add", "scatter_add"})
INDEXED_REDUCTIONS = frozenset({"index_reduce", "scatter_reduce"})
"""Like the indexed sums, they read only the elements that the index names. They take `include_self`."""
ALSO_ARITHMETIC = MATRIX_PRODUCTS | {"addr", "einsum"}
"""Some arguments make these skip the arithmetic, so their rows do not promise it."""
MAY_SKIP_ELEMENTS = frozenset(
    {"bernoulli", "cholesky", "cholesky_inverse", "cholesky_solve", "embedding_bag", "grid_sample", "trace"}
    | {"linalg_cholesky", "linalg_eigh", "linalg_eigvalsh", "linalg_solve_triangular", "triangular_solve"}
)
"""They may read only a triangle, some rows or the shape, so the rest need not be filled."""


def is_arithmetic(name: str) -> bool:
    row = operator(name)
    return (row.elements is Elements.COMPUTED and row.name not in MAY_SKIP_ELEMENTS) or row.name in ALSO_ARITHMETIC


def is_result_unused(stack: Sequence[ast.AST | None]) -> bool:
    """Whether a result is dropped or only asked for its shape, as in a warm-up or in finding a layer's input width.

    `stack` has the expression that computes it, and then the calls that led there. A module's `forward` is taken to
    do nothing with its values but return them.
    """
    forwards = [at for at, node in enumerate(stack) if node and getattr(scope_of(node), "name", None) == "forward"]
    for at, node in enumerate(stack):
        users = _final_users(node) if node else None
        if users == ():
            return True
        is_in_forward = bool(forwards) and at <= forwards[-1]
        if not is_in_forward and not (users and all(isinstance(each, ast.Return) for each in users)):
            return False
    return False


@lru_cache(maxsize=1024)
def _final_users(node: ast.AST) -> tuple[ast.stmt, ...]:
    """The statements that use the node's values, other than to put something into a variable."""
    return tuple(_follow(node, set()))


def _follow(node: ast.AST, seen: set[ast.AST]) -> Iterator[ast.stmt]:
    outers = [node, *ancestors(node)]
    if node in seen or any(map(asks_for_metadata, outers)):
        return
    seen.add(node)
    statement = statement_of(node)
    # A notebook shows a cell's last value, and the cell that reads a variable may not be written yet.
    is_in_cell = code_of(node).source.cell is not None and isinstance(scope_of(node), ast.Module)
    if any(written_by(each) is not None or callee_of(each) == "backward" for each in outers):
        yield statement
    elif isinstance(statement, ast.Expr) and chain_end(node) is statement.value:
        if is_in_cell and statement is scope_of(node).body[-1]:
            yield statement
    elif names := _assigned_by(statement):
        reads = [read for name in names for read in later_reads(name, statement)]
        if is_in_cell and not reads:
            yield statement
        for read in reads:
            yield from _follow(read, seen)
    else:
        yield statement


def _assigned_by(statement: Any) -> list[str]:
    """The variables, if the statement assigns to nothing else."""
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    items = [each for target in targets for each in getattr(target, "elts", [target])]
    return [each.id for each in items] if all(isinstance(each, ast.Name) for each in items) else []
