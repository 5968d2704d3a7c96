"""The parts of a report that all findings about a changed save share."""

from __future__ import annotations

import ast

from torchsan.checks.base import location_of, related
from torchsan.checks.steps import Update
from torchsan.findings.finding import Related
from torchsan.syntax.help import as_receiver, offer
from torchsan.syntax.nodes import parent_of
from torchsan.syntax.operands import holder_of, operands_of, written_by
from torchsan.syntax.running import node_of
from torchsan.undo.conflicts import CHECKPOINT, Conflict
from torchsan.undo.log import Cause

COMPILED = "the write is inside compiled code; to see its line, run once with TORCHDYNAMO_DISABLE=1"


def saved_label(conflict: Conflict, what: str | None = None) -> str:
    if conflict.kept_in == CHECKPOINT:
        return f"checkpointing runs this again in backward, and reads {what or 'the tensor'} anew"
    if conflict.kept_in:
        return f"{conflict.saver} keeps {what or 'it'} as `{conflict.kept_in}`"
    what = what or ("its result" if conflict.is_result else "its input")
    return f"{conflict.saver} saved {what} here"


def places_of(conflict: Conflict, what: str | None = None) -> list[Related]:
    places = related("saved", saved_label(conflict, what), conflict.save.site)
    if location_of(conflict.needed_at) != location_of(conflict.save.site):
        places += related("needed", "needed here", conflict.needed_at)
    return places


def keep_copy(conflict: Conflict) -> str:
    save = conflict.save
    if not conflict.is_result:
        argument = _saved_argument(conflict)
        if argument is None:
            return f"give {conflict.saver} a `.clone()` of that tensor"
        return offer(f"give {conflict.saver} its own copy", f"{as_receiver(argument)}.clone()")
    node = node_of(save.site)
    is_own = save.site.is_direct and isinstance(node, ast.expr) and not isinstance(parent_of(node), ast.Expr)
    source = f"{as_receiver(node)}.clone()" if node and is_own else None
    return offer(f"let {conflict.saver} keep its own copy", source) + ("" if source else ", with `.clone()` after it")


def _saved_argument(conflict: Conflict) -> ast.expr | None:
    """The operand of the saving call that was later written, where the source leaves no doubt."""
    save, cause = conflict.save, conflict.cause
    node = node_of(save.site)
    is_module = isinstance(node, ast.Call) and not save.site.is_direct
    operands = [each for each in (node.args if is_module else operands_of(node)) if not isinstance(each, ast.Constant)]  # type: ignore[union-attr]
    written = holder_of(written_by(node_of(cause.site))) if cause else None
    named = [each for each in operands if written and ast.unparse(holder_of(each) or each) == ast.unparse(written)]
    candidates = named or ([] if is_module else operands)
    return candidates[0] if len(candidates) == 1 else None


def facts_of(conflict: Conflict, cause: Cause | None, update: Update | None = None) -> dict[str, str | int | bool]:
    facts: dict[str, str | int | bool] = {"saver": conflict.saver, "saved_result": conflict.is_result}
    if conflict.kept_in:
        facts["kept_in"] = conflict.kept_in
    return facts | {"is_step": update is not None} | ({"operation": cause.operation} if cause else {})
