"""Gives the save or the write a tensor of its own. The original under `protect` says what is meant."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torchsan.fix.plan import AS_WRITTEN, Choice, FixContext, Plan, Proposal
from torchsan.fix.trial.record import RunRecord
from torchsan.fix.writes import copies_first, twins
from torchsan.kinds.saved_overwritten import KIND
from torchsan.kinds.stale_weights.fix import STEP_ORDER
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import callee_of, is_within, parent_of, statement_of
from torchsan.syntax.operands import definition_of, holders_of, operands_of, possible_tensors, target_of


def propose(context: FixContext) -> Iterator[Plan | Choice]:
    finding = context.finding
    write = context.at(finding.location)
    is_update = write is not None and re.search(r"\.grad\b", write[0].text(statement_of(write[1]))) is not None
    if finding.facts.get("is_step") or (is_update and finding.kind == "untracked-write"):
        yield STEP_ORDER
        return
    neat: list[Proposal] = []
    copied: list[Proposal] = []
    defined: list[Proposal] = []
    is_local = False
    if write is not None:
        code, node = write
        is_array = "operation" not in finding.facts and finding.kind == "untracked-write"
        copy = ".copy()" if is_array else ".clone()"
        if is_array and isinstance(node, ast.Call) and target_of(node) is None:  # where the memory became shared
            copy = ".copy()" if callee_of(node) in ("numpy", "asarray") else ".clone()"
            neat = [Proposal("give NumPy and PyTorch each their own memory", code.append(node, copy))]
            is_local = True
        else:
            neat, copied = list(twins(context, code, node)), list(copies_first(code, node, copy))
            target = target_of(node)
            holder = next(iter(holders_of(target) if target else []), None)
            is_local = not isinstance(holder, ast.Attribute) and not isinstance(target, ast.Subscript)
            if isinstance(holder, ast.Name) and (definition := definition_of(holder, node)):
                defined = [Proposal(f"give `{holder.id}` memory of its own", code.append(definition.value, copy))]
    is_recomputed = finding.facts.get("kept_in") == "checkpoint"  # a copy inside the function would be made again
    kept = [] if is_recomputed else list(_copies_for_the_saver(context))
    if finding.kind == "untracked-write":  # the fault is in the side door, not in the saver
        kept = defined + kept
    else:
        kept += defined
    # State that others hold, such as a buffer, is better left in place.
    proposals = neat + kept + copied if is_local else kept + neat + copied
    ambiguity = "the write also reaches an alias, perhaps by mistake: these edits both run, and give different results"
    yield Plan(
        proposals,
        replace(AS_WRITTEN, objection=_why_protect_shows_nothing),
        alternatives=neat + copied,
        ambiguity=ambiguity,
    )


def _why_protect_shows_nothing(run: RunRecord) -> str | None:
    if any(each.kind == KIND.name for each in run.findings):
        return "protect() cannot restore the saved tensor either"
    if not run.passes:
        ending = f"it fails with {run.error}" if run.error else "its main process runs none"
        return f"under protect(), no backward pass ends, as {ending}"
    return None


def _copies_for_the_saver(context: FixContext) -> Iterator[Proposal]:
    if (saved := context.related("saved")) is None:
        return
    code, node = saved
    saver = context.finding.facts.get("saver", "the operation")
    of_result = list(_copy_of_result(code, node, f"let {saver} keep its own result"))
    inputs = possible_tensors(_inputs_of(node))
    write = context.at(context.finding.location)
    words = set(re.findall(r"\w+", write[0].text(target_of(write[1]) or write[1]))) - {"self"} if write else set()
    inputs.sort(key=lambda each: (not words & set(re.findall(r"\w+", code.text(each))), isinstance(each, ast.BinOp)))
    of_inputs = [Proposal(f"give {saver} its own copy", code.append(each, ".clone()")) for each in inputs]
    if len(inputs) > 1:
        changes = [change for each in of_inputs for change in each.changes]
        of_inputs.append(Proposal(f"give {saver} its own copies", changes))
    if isinstance(node, ast.AugAssign):  # `x *= y` saves the old x
        of_inputs += twins(context, code, node)
    # For a call into a library, what it saved as an input may be what it returns.
    yield from of_result + of_inputs if context.finding.facts.get("saved_result") else of_inputs + of_result


def _copy_of_result(code: Code, node: Any, summary: str) -> Iterator[Proposal]:
    if isinstance(node, ast.expr) and not isinstance(parent_of(node), ast.Expr):
        yield Proposal(summary, code.append(node, ".clone()"))
    elif (target := target_of(node)) is not None and isinstance(target, ast.Name):  # `x.relu_()`
        yield Proposal(summary, code.after(node, f"{target.id} = {target.id}.clone()"))


def _inputs_of(node: Any) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        operands = operands_of(node) + [each.value for each in node.keywords]
        is_module = isinstance(node.func, ast.Attribute) and (
            ast.unparse(node.func.value) in ("self", "ctx") or node.func.attr == "apply"
        )
        written = target_of(node)
        return [each for each in operands[is_module:] if written is None or not is_within(written, each)]
    if isinstance(node, ast.Subscript):
        return [node.slice]
    if isinstance(node, ast.Assign | ast.AugAssign):
        target = target_of(node)
        return [node.value, *([target.slice] if isinstance(target, ast.Subscript) else [])]
    return operands_of(node)
