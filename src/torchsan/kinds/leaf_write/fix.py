"""Writes without recording, or computes a new tensor."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchsan.fix.draft import line_at
from torchsan.fix.plan import Choice, FixContext, Plan, Proposal
from torchsan.fix.writes import displacing
from torchsan.kinds.leaf_write.probes import Refusals
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import callee_of, keyword_of, scope_of, statement_of
from torchsan.syntax.operands import definition_of, holders_of, target_of
from torchsan.syntax.rebinding import can_rebind
from torchsan.syntax.rewrites import under_no_grad

# Recording these or not makes no difference to the gradient of the elements that they keep.
_NEUTRAL = frozenset({"add", "sub", "setitem", "copy", "fill", "zero", "normal", "uniform"})
_SETUP = re.compile(r"init|reset|build|make|load|setup|main")


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    write = context.at(context.finding.location)
    refusal = context.run.evidence(Refusals).by_line.get(line_at(context.finding.location))
    if write is None or refusal is None:
        return
    code, node = write
    statement = statement_of(node)
    unrecorded = [Proposal("write without recording", under_no_grad(code, node))]
    if isinstance(statement, ast.Assign) and target_of(statement) is None:
        unrecorded = []  # its result is used, and would lose its graph
    # `h = self.start; h += x` in a helper computes a value, though it runs outside any module.
    holder = next(iter(holders_of(target_of(node))), None)
    is_computing = isinstance(holder, ast.Name) and can_rebind(holder, node, is_verified=True)
    is_computing &= refusal.has_graph or not _SETUP.search(getattr(scope_of(node), "name", "init"))
    is_upkeep = not refusal.in_module and (
        (context.finding.facts["is_parameter"] and not is_computing)
        or (refusal.after_backward and not refusal.has_graph)
    )
    is_step = re.search(r"\.grad\b", code.text(statement)) is not None and not refusal.has_graph
    if is_upkeep or is_step:  # initialisation, a step, a projection
        yield Plan(unrecorded, keeps_earlier_results=True)
    proposals = list(_plain_buffer(code, node)) * refusal.has_graph + displacing(context)
    is_setup = not (refusal.has_graph or refusal.in_module) and refusal.operation in _NEUTRAL
    is_setup &= not (is_computing and bool(context.finding.facts["is_parameter"]))
    yield Plan(proposals + unrecorded * is_setup, keeps_earlier_results=True)
    if not is_upkeep:
        yield Choice("whether the leaf itself should change, or only the value that is computed from it")


def _plain_buffer(code: Code, node: Any) -> Iterator[Proposal]:
    """A buffer that is filled from trainable values gets its graph from them."""
    holder = next(iter(holders_of(target_of(node))), None)
    made = definition.value if holder and (definition := definition_of(holder, node)) else None
    is_blank = re.fullmatch(r"(new_)?(zeros|ones|empty|full|tensor)(_like)?", callee_of(made) or "")
    if isinstance(made, ast.Call) and is_blank and keyword_of(made, "requires_grad") is not None:
        yield Proposal(
            "let the buffer get its graph from what is written to it", code.drop_keyword(made, "requires_grad")
        )
