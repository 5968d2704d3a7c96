"""Gives the target or the source memory of its own."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from torchsan.fix.draft import line_at
from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.writes import displacing
from torchsan.kinds.overlapping_write.probes import Expansions
from torchsan.syntax.nodes import keyword_of
from torchsan.syntax.operands import is_method_call, operands_of, possible_tensors, target_of


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    write = context.at(context.finding.location)
    if context.finding.facts.get("is_expanded"):
        expanded = context.at(context.run.evidence(Expansions).by_write.get(line_at(context.finding.location)))
        summary = "give each element memory of its own"
        proposals = [Proposal(summary, expanded[0].append(expanded[1], ".clone()"))] if expanded else []
        yield Plan(proposals or displacing(context))
    elif write is not None:
        code, node = write
        target = target_of(node)
        if isinstance(node, ast.Call):
            has_out = keyword_of(node, "out") is not None
            read = operands_of(node)[not has_out :] + [each.value for each in node.keywords if each.arg != "out"]
            read = read if target is not None else []  # a helper's argument may be the target
            read = node.args if has_out and not is_method_call(node) else read
        else:
            read = [getattr(node, "value", node), *([target.slice] if isinstance(target, ast.Subscript) else [])]
        copies = [code.append(each, ".clone()") for each in possible_tensors(read)]
        copies += [list(itertools.chain(*copies))] * (len(copies) > 1)
        yield Plan([Proposal("copy what is read before it is written", changes) for changes in copies])
