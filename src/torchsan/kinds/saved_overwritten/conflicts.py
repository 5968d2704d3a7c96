"""Turns a conflict of a running program into the parts of a finding."""

import torch

from torchsan.checks.base import location_of, related
from torchsan.checks.steps import TakenStep
from torchsan.findings.finding import Related
from torchsan.kinds.saved_overwritten import NEEDED, Facts, cures, saved_here
from torchsan.operators import operator
from torchsan.syntax.running import node_of
from torchsan.trace.private import root_of
from torchsan.undo import conflicts
from torchsan.undo.conflicts import CHECKPOINT, Conflict
from torchsan.undo.log import Cause

COMPILED = "the write is inside compiled code; to see its line, run once with TORCHDYNAMO_DISABLE=1"


def saved_label(conflict: Conflict, what: str | None = None) -> str:
    if _are_returned_indices(conflict):
        what = "indices"
    what = what or ("result" if conflict.is_result else "input")
    if conflict.kept_in == CHECKPOINT:
        return "checkpointing runs this again in backward, and reads the tensor anew"
    if conflict.kept_in:
        return f"{conflict.saver} keeps it as `{conflict.kept_in}`"
    return saved_here(conflict.saver, what)


def _are_returned_indices(conflict: Conflict) -> bool:
    """Those of `max` or `topk` have no graph that would show them to be a result."""
    name, tensor = conflict.saver, conflict.save.tensor
    gives_indices = operator(name).returns_tuple or name in cures.WITH_INDICES or name.endswith("_with_indices")
    return gives_indices and tensor is not None and tensor.dtype is torch.int64


def places_of(conflict: Conflict, cause: Cause | None, what: str | None = None) -> list[Related]:
    places = related("saved", saved_label(conflict, what), conflict.save.site)
    if location_of(conflict.needed_at) != location_of(conflict.save.site):
        places += related("needed", NEEDED, conflict.needed_at)
    if cause and cause.hook and cause.hook.at != cause.site.instruction:
        places += related("written", "this forward hook passes the tensor on", cause.hook.at)
    return places


def facts_of(conflict: Conflict, cause: Cause | None, step: TakenStep | None = None) -> Facts:
    is_result = conflict.is_result or _are_returned_indices(conflict)
    facts = Facts(saver=conflict.saver, saved_result=is_result, is_step=step is not None)
    if conflict.kept_in:
        facts["kept_in"] = conflict.kept_in
    if cause:
        facts["operation"] = cause.operation
    if cause and cause.hook:
        facts["hook_parameter"] = cause.hook.parameter
        if cause.hook.item is not None:
            facts["hook_item"] = cause.hook.item
    return facts


def overwrite_of(conflict: Conflict, cause: Cause | None) -> cures.Overwrite:
    marked = node_of(cause.site) if cause else None
    write = marked if cause and cause.site.is_direct else None
    hook = node_of(cause.hook.at) if cause and cause.hook else None
    tensor = conflict.save.tensor
    is_weight = tensor is not None and isinstance(root_of(tensor), torch.nn.Parameter)
    facts, saved_at = facts_of(conflict, cause), node_of(conflict.save.site)
    return cures.Overwrite(facts, marked, write, saved_at, hook, is_weight=is_weight)


def help_for(conflict: Conflict, cause: Cause | None) -> list[str]:
    if conflict.kept_in:
        return conflicts.cures(conflict.kept_in)
    if cause and cause.module and "inplace=True" in cause.module:
        path, _, described = cause.module.rpartition(": ")
        layer = described.partition("(")[0]
        helps = [cures.build_out_of_place(f"the {layer} at `{path}`" if path else f"this {layer}")]
    else:
        helps = cures.help_for(overwrite_of(conflict, cause))
    return helps if conflict.save.is_protected else cures.with_protect(helps)
