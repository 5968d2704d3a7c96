"""Finds saved tensors that changed with no move of their version."""

import ast
from typing import Any

from torch import Tensor

from torchsan.checks.base import Locatable, related
from torchsan.checks.conflicts import ConflictCheck, is_unchecked
from torchsan.checks.elements import Elements
from torchsan.checks.steps import TakenStep
from torchsan.kinds.saved_overwritten import conflicts
from torchsan.kinds.saved_overwritten.aliases import base_of, is_same_holder
from torchsan.kinds.saved_overwritten.cures import with_protect
from torchsan.kinds.stale_weights.wording import WrongOrder
from torchsan.kinds.untracked_write import KIND, cures
from torchsan.syntax.code import code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import callee_of, is_within, loops_around, parent_of, scope_of, start_of
from torchsan.syntax.operands import written_by
from torchsan.syntax.running import node_of
from torchsan.trace.events import Call
from torchsan.trace.introspection import FUSED_OPTIMIZER_PREFIX
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import NUMPY, OTHER_LIBRARY, OTHER_PROCESS, record_of
from torchsan.undo.conflicts import CHECKPOINT, Conflict
from torchsan.undo.log import Cause


class UntrackedWrite(ConflictCheck):
    """Takes the conflicts for which PyTorch raises nothing."""

    kind = KIND
    after_call_names = frozenset({"as_tensor", "asarray", "Tensor"})

    def after_call(self, call: Call) -> None:
        # These may share an array's memory, as `from_numpy` does, and then they are the line to name.
        kind = type(call.receiver)
        is_on_device = hasattr(kind, "__cuda_array_interface__") and not isinstance(call.receiver, Tensor)
        record = record_of(call.result) if is_on_device or hasattr(call.receiver, "flat") else None
        if record is not None and not call.result.untyped_storage().resizable():
            record.exported_at, record.exported_to = call.site, OTHER_LIBRARY if is_on_device else NUMPY

    def explain(self, conflict: Conflict, step: TakenStep | None) -> None:
        if not is_unchecked(conflict):
            return
        save, cause = conflict.save, conflict.cause
        record = save.record if cause is None else None
        exported = record.exported_at if record else None
        array_write = _only_write_to_array(exported) if exported else None
        shared_at = (exported or record.pointer_taken_at or record.shared_at) if record else None
        place: Locatable = cause.site if cause else shared_at or save.site
        if step and step.optimizer:
            place = step.site
        elif array_write:
            place = code_of(array_write).location(array_write)
        if self.counts_repeat(place):
            return
        assert conflict.changed is not None
        elements = Elements.of_mask(conflict.changed, save.view_spec)
        also, label = conflicts.places_of(conflict, cause), f"changes {elements}"
        overwrite = conflicts.overwrite_of(conflict, cause)
        helps = conflicts.help_for(conflict, cause)
        if cause is not None:
            why = _why_unchecked(conflict, cause)
        elif record and record.pointer_taken_at and not exported:
            why = "a write through `data_ptr()`, as by a Triton kernel, moves no version"
            label = f"code that gets the address here changes {elements}"
            helps = with_protect(["give that code a `.clone()` to write to"])
        else:
            other = OTHER_PROCESS if shared_at and not exported else record.exported_to if record else NUMPY
            why = f"{other} shares this memory, and its writes move no version"
            if exported and array_write:
                also += related("created", cures.SHARED_HERE, exported)
                overwrite = overwrite._replace(marked=array_write, write=array_write, is_array=True)
                helps = cures.help_for_array(overwrite, node_of(exported))
            else:
                label = f"{other} shares this memory, and later changes {elements}"
                helps += _own_memory_help(exported) if exported else []
        if step or cures.is_step(overwrite):
            helps = WrongOrder().help()
        elif conflict.kept_in:
            helps = conflicts.help_for(conflict, cause)
        notes = [f"PyTorch raises nothing: {why}"]
        self.found(
            place,
            label,
            facts=conflicts.facts_of(conflict, cause, step),
            also=also,
            notes=[*notes, conflicts.COMPILED] if cause and cause.is_compiled else notes,
            help=helps,
            module=cause and cause.module,
            picture=elements.picture,
        )


def _why_unchecked(conflict: Conflict, cause: Cause) -> str:
    if conflict.kept_in == CHECKPOINT:
        return "checkpointing checks only its positional inputs, and reads all else as it is during backward"
    if conflict.kept_in:
        return f"it checks only what `ctx.save_for_backward` is given, and not `{conflict.kept_in}`"
    if conflict.is_recomputed:
        return "checkpointing turns its version check off"
    if conflict.save.tensor is None:
        return "saved-tensor hooks turn its version check off"
    if cause.operation.startswith(FUSED_OPTIMIZER_PREFIX):
        return "fused optimizers move no version"
    if cause.operation == ".data =":
        return "assigning to `.data` moves no version"
    return "this write moves no version that it checks, as with any write through `.data`"


def _own_memory_help(exported: CallSite) -> list[str]:
    node = node_of(exported)
    if node is None:
        return []
    condition = "or, if the writes are not meant for the tensor, "
    return [help_line(condition + summary, changes, code_of(node), node) for summary, changes in cures.own_memory(node)]


def _only_write_to_array(exported: CallSite) -> Any:
    """The write to `array`, if its function has just one after `array = tensor.numpy()` or `from_numpy(array)`."""
    export = node_of(exported)
    if not isinstance(export, ast.Call) or not exported.is_direct:
        return None
    if callee_of(export) == "numpy":
        array = getattr(parent_of(export), "targets", [None])[0]
    else:
        is_torch = (qualified_name(export.func) or "").startswith("torch.")
        array = export.args[0] if is_torch and export.args else None
    if not isinstance(array, ast.Name):
        return None
    writes = [
        each
        for each in ast.walk(scope_of(export))
        if is_same_holder(base_of(written_by(each)), array)
        if start_of(each) > start_of(export) or any(is_within(each, loop) for loop in loops_around(export))
    ]
    return writes[0] if len(writes) == 1 else None


CHECKS = [UntrackedWrite]
