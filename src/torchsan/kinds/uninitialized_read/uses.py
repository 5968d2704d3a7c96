"""Which operations compute with a tensor's elements, and whether the program ever looks at what they give."""

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from torchsan.operators import Elements, is_tensor_method, operator
from torchsan.operators.families import MATRIX_PRODUCTS
from torchsan.syntax.code import is_displayed
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import ancestors, asks_for_metadata, callee_of, chain_end, parent_of, scope_of, statement_of
from torchsan.syntax.operands import makes_parameter, written_by
from torchsan.syntax.scopes import variable_of

INDEXED_SUMS = frozenset({"index_add", "scatter_add"})
INDEXED_REDUCTIONS = frozenset({"index_reduce", "scatter_reduce"})
"""Like the indexed sums, they read only the elements that the index names. They take `include_self`."""
ALSO_ARITHMETIC = (
    MATRIX_PRODUCTS
    | {"addr", "bincount", "complex", "convolution", "diff", "einsum", "eq", "fold", "isclose", "lerp", "ne", "one_hot"}
    | {"fft_fft", "fft_fft2", "fft_fftn", "fft_rfft", "fft_rfft2", "fft_rfftn", "polar"}
)
"""With some arguments or values, their result does not depend on an element, so their rows do not promise it."""
TO_NUMBER = frozenset({"__bool__", "__float__", "__index__", "__int__", "item"})
"""They hand a tensor's one element to Python, where it cannot be followed."""
MAY_SKIP_ELEMENTS = frozenset(
    {"bernoulli", "cholesky", "cholesky_inverse", "cholesky_solve", "embedding_bag", "grid_sample", "trace"}
    | {"linalg_cholesky", "linalg_eigh", "linalg_eigvalsh", "linalg_solve_triangular", "triangular_solve"}
)
"""They may read only a triangle, some rows or the shape, so the rest need not be filled."""


def is_arithmetic(name: str) -> bool:
    row = operator(name)
    return (row.elements is Elements.COMPUTED and row.name not in MAY_SKIP_ELEMENTS) or row.name in ALSO_ARITHMETIC


def belongs_to_a_model(allocation: ast.AST | None) -> bool:
    """Whether it makes a parameter, a buffer or a state inside `forward`, and so is no dummy input."""
    if allocation is None:
        return False
    outer = parent_of(allocation)
    return makes_parameter(outer) or callee_of(outer) in ("register_buffer", "Buffer") or _is_in_forward(allocation)


def is_result_unused(stack: Sequence[ast.AST | None]) -> bool:
    """Whether a result is dropped or only asked for its shape, as in a warm-up or in finding a layer's input width.

    `stack` has the expression that computes it, and then the calls that led there. A module's `forward` is taken to
    do nothing with its values but return them. Its result may be left in a variable that no line reads, as by
    `_ = model(x)`. Any other value in such a variable is there for an importer, a later cell or a debugger.
    """
    forwards = [at for at, node in enumerate(stack) if node and _is_in_forward(node)]
    for at, node in enumerate(stack):
        users = _final_users(node) if node else None
        if users == ():
            return True
        if forwards and at <= forwards[-1]:
            continue
        if users is None or not all(isinstance(each, ast.Return) for each in users):
            is_output = bool(forwards) or _calls_a_layer(stack[0])
            return is_output and users is not None and all(_only_keeps(each, node) for each in users)
    return False


def _is_in_forward(node: ast.AST) -> bool:
    return getattr(scope_of(node), "name", None) == "forward"


def _calls_a_layer(node: ast.AST | None) -> bool:
    """Whether an expression that itself computes calls an object of the program's, and no operator or builtin."""
    if not isinstance(node, ast.Call) or qualified_name(node.func) is not None:
        return False
    if isinstance(node.func, ast.Name):
        return bool(variable_of(node.func.id, node).bindings)
    return not is_tensor_method(callee_of(node) or "")


def _only_keeps(statement: ast.stmt, node: ast.AST | None) -> bool:
    return bool(_assigned_by(statement)) and getattr(statement, "value", None) is node


@lru_cache(maxsize=1024)
def _final_users(node: ast.AST) -> tuple[ast.stmt, ...]:
    """The statements that use the node's values, or leave them in a variable that no line here reads."""
    return tuple(_follow(node, set()))


def _follow(node: ast.AST, seen: set[ast.AST]) -> Iterator[ast.stmt]:
    outers = [node, *ancestors(node)]
    if node in seen or any(map(asks_for_metadata, outers)):
        return
    seen.add(node)
    statement = statement_of(node)
    if any(written_by(each) is not None or callee_of(each) == "backward" for each in outers):
        yield statement
    elif names := _assigned_by(statement):
        reads = [read for name in names for read in later_reads(name, statement)]
        if not reads:
            yield statement
        for read in reads:
            yield from _follow(read, seen)
    elif not _drops(statement, node):
        yield statement


def _drops(statement: ast.stmt, node: ast.AST) -> bool:
    """As `net(x).sum()` drops `net(x)`. `trainer.run()` may do anything, and a notebook shows a cell's last value."""
    if not isinstance(statement, ast.Expr) or chain_end(node) is not statement.value:
        return False
    return not is_displayed(statement) and all(map(is_tensor_method, filter(None, map(callee_of, ancestors(node)))))


def _assigned_by(statement: Any) -> list[str]:
    """The variables, if the statement assigns to nothing else."""
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    items = [each for target in targets for each in getattr(target, "elts", [target])]
    return [each.id for each in items] if all(isinstance(each, ast.Name) for each in items) else []
