"""The help for an allocation. It begins with code only where the read shows which first values were meant."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from torchsan.kinds.uninitialized_read.uses import INDEXED_REDUCTIONS, INDEXED_SUMS
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.help import alternatives, help_line
from torchsan.syntax.nodes import end_of, keyword_of, parent_of, same, statement_of
from torchsan.syntax.operands import makes_parameter, operands_of, written_by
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
    is_ragged: bool = False
    """Whether the unwritten elements lie as padding does. Whole rows are as often those that a loop has missed."""


def help_for(allocation: ast.AST | None, use: Use) -> list[str]:
    to_zeros = with_factory(code_of(allocation), allocation, "zeros") if allocation else []

    def zeros(advice: str, more: Sequence[Change] = ()) -> str | None:
        if allocation is None or not to_zeros:
            return None
        return help_line(advice, [*to_zeros, *more], code_of(allocation), allocation)

    if use.is_parameter or (allocation and makes_parameter(parent_of(allocation))):
        return alternatives("fill it first, with a function of `torch.nn.init`", zeros("for a bias, start from zeros"))
    if use.operation in INDEXED_REDUCTIONS:
        advice = "pass `include_self=False`, and start from zeros for the elements that the index leaves out"
        changes = _without_self(use.node, allocation)
        return [(zeros(advice, changes) if changes else None) or advice]
    if _is_sum(use):
        return [zeros("start the sum from zeros") or "fill it with zeros before the sum begins"]
    if use.is_partly_filled:
        padding, filling = zeros("if the rest is padding, start from zeros"), "fill the rest, or do not read it"
        return alternatives(padding, filling) if use.is_ragged else alternatives(filling, padding)
    if use.operation in RECURRENT and not use.is_first_operand:
        return [zeros("start the state from zeros") or "fill it with zeros first"]
    advice = "give every element a value first, as `torch.zeros`, `torch.ones` or `torch.randn` do"
    return alternatives(advice, zeros("if that value is zero, write"))


def _is_sum(use: Use) -> bool:
    """As in `total += x` and `total = total + x`. In `y = x + noise`, zeros are hardly meant."""
    if use.node is None or not use.is_first_operand or use.operation not in SUMS | INDEXED_SUMS:
        return False
    targets = getattr(statement_of(use.node), "targets", [])
    is_assigned_back = any(same(target, first) for target in targets for first in operands_of(use.node)[:1])
    return use.operation in INDEXED_SUMS or written_by(use.node) is not None or is_assigned_back


def _without_self(call: ast.AST | None, allocation: ast.AST | None) -> list[Change]:
    if not isinstance(call, ast.Call) or keyword_of(call, "include_self") is not None:
        return []
    if allocation is None or code_of(call) is not code_of(allocation):  # a line of help changes only one file
        return []
    last = max([*call.args, *(each.value for each in call.keywords)], key=end_of)
    return code_of(call).wrap(last, "", ", include_self=False")
