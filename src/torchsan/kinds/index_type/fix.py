"""Proposes conversions of the index. Converting any other argument does not cure the error."""

import ast
from collections.abc import Iterator

from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.kinds.index_type import KIND
from torchsan.kinds.index_type.cures import bracket_items, conversions, index_argument, is_call_of
from torchsan.syntax.operands import possible_tensors


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    facts = KIND.facts_of(context.finding)
    if facts["may_be_mask"]:
        yield Choice("whether these zeros and ones are a mask or positions")
    elif found := context.at(context.finding.location):
        code, node = found
        indices = _possible_indices(node, facts["operation"])
        cures = [cure for index in indices for cure in conversions(code, node, index, facts)]
        yield Plan([Proposal(*each) for each in cures], keeps_earlier_results=True)


def _possible_indices(node: ast.AST, operation: str) -> list[ast.expr]:
    if not isinstance(node, ast.Call):
        items = bracket_items(node)
        bounds = [bound for each in items if isinstance(each, ast.Slice) for bound in (each.lower, each.upper) if bound]
        return possible_tensors(items + bounds)
    if is_call_of(node, operation) and (index := index_argument(node, operation)):
        return [index]
    arguments = [*node.args, *(each.value for each in node.keywords)]
    return [each for each in arguments if not isinstance(each, ast.Constant | ast.Starred)]
