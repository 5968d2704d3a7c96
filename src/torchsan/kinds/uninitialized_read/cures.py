"""The help for an allocation. It begins with code only where the read shows which first values were meant."""

import ast
from typing import Any, NamedTuple

from torchsan.kinds.uninitialized_read.uses import INDEXED_REDUCTIONS, INDEXED_SUMS
from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.help import alternatives, help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import keyword_of, parent_of, same, statement_of
from torchsan.syntax.operands import operands_of, written_by
from torchsan.syntax.rewrites import with_factory

SUMS = frozenset({"add", "sub", "addcmul", "addcdiv", "addmm", "index_put"})
"""Like the indexed sums, they add to their first operand."""
RECURRENT = frozenset(
    {"gru", "lstm", "rnn_relu", "rnn_tanh", "gru_cell", "lstm_cell", "rnn_relu_cell", "rnn_tanh_cell"}
)
"""Their state is zeros where none is given."""


class Use(NamedTuple):
    """How an operation has read a tensor's unwritten elements."""

    operation: str
    node: ast.AST | None
    is_first_operand: bool
    is_parameter: bool
    is_partly_filled: bool = False
    """Whether the program had written to some of the tensor."""


def help_for(allocation: ast.AST | None, use: Use) -> list[str]:
    def zeros(advice: str) -> str | None:
        changes = with_factory(code_of(allocation), allocation, "zeros") if allocation else []
        return help_line(advice, changes, code_of(allocation), allocation) if allocation and changes else None

    if use.is_parameter or _becomes_parameter(allocation):
        return alternatives("fill it first, with a function of `torch.nn.init`", zeros("for a bias, start from zeros"))
    if use.operation in INDEXED_REDUCTIONS and use.node and (changes := _without_self(code_of(use.node), use.node)):
        return [help_line("leave the old values out of the reduction", changes, code_of(use.node), allocation)]
    if _is_sum(use):
        return [zeros("start the sum from zeros") or "fill it with zeros before the sum begins"]
    if use.is_partly_filled:
        return alternatives(zeros("if the rest is padding, start from zeros"), "fill the rest, or do not read it")
    if use.operation in RECURRENT and not use.is_first_operand:
        return [zeros("start the state from zeros") or "fill it with zeros first"]
    advice = "give every element a value first, as `torch.zeros`, `torch.ones` or `torch.randn` do"
    return alternatives(advice, zeros("if that value is zero, write"))


def _becomes_parameter(allocation: ast.AST | None) -> bool:
    outer = parent_of(allocation) if allocation else None
    return (qualified_name(getattr(outer, "func", None)) or "").endswith(".Parameter")


def _is_sum(use: Use) -> bool:
    """As in `total += x` and `total = total + x`. In `y = x + noise`, zeros are hardly meant."""
    if use.node is None or not use.is_first_operand or use.operation not in SUMS | INDEXED_SUMS:
        return False
    targets = getattr(statement_of(use.node), "targets", [])
    is_assigned_back = any(same(target, first) for target in targets for first in operands_of(use.node)[:1])
    return use.operation in INDEXED_SUMS or written_by(use.node) is not None or is_assigned_back


def _without_self(code: Code, call: Any) -> list[Change]:
    if not isinstance(call, ast.Call) or keyword_of(call, "include_self") is not None:
        return []
    return code.replace(call, f"{code.text(call.func)}({code.arguments(call)}, include_self=False)")
