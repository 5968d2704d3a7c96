"""Finds saved tensors that changed with no move of their version."""

from __future__ import annotations

import ast

from torch import Tensor

from torchsan.checks.base import Locatable, related
from torchsan.checks.conflicts import ConflictCheck, is_unchecked
from torchsan.checks.elements import Elements
from torchsan.checks.steps import Update
from torchsan.checks.write_help import PROTECT, out_of_place_help
from torchsan.kinds.saved_overwritten.wording import COMPILED, facts_of, keep_copy, places_of
from torchsan.kinds.stale_weights.runtime import REORDER
from torchsan.kinds.untracked_write import KIND
from torchsan.syntax.code import code_of
from torchsan.syntax.help import alternatives
from torchsan.syntax.nodes import scope_of, start_of, statement_of
from torchsan.syntax.operands import root_name, written_by
from torchsan.syntax.running import node_of
from torchsan.trace.events import Call
from torchsan.trace.introspection import FUSED_OPTIMIZER_PREFIX
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import NUMPY, OTHER_LIBRARY, OTHER_PROCESS, record_of
from torchsan.undo.conflicts import CHECKPOINT, Conflict, cures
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

    def explain(self, conflict: Conflict, update: Update | None) -> None:
        if not is_unchecked(conflict):
            return
        save, cause = conflict.save, conflict.cause
        exported = save.record.exported_at if save.record else None
        pointer = save.record.pointer_taken_at if save.record and not exported else None
        sent = save.record.shared_at if save.record else None
        shared_at = (_numpy_write(exported) or exported) if exported else pointer or sent
        place: Locatable = cause.site if cause else shared_at or save.site
        place = update.site if update and update.optimizer else place
        if self.counts_repeat(place):
            return
        assert conflict.changed is not None
        elements = Elements.of_mask(conflict.changed, save.view_spec)
        also, label = places_of(conflict), f"changes {elements}"
        if cause is not None:
            why = _why_unchecked(conflict, cause)
            helps = alternatives(keep_copy(conflict), out_of_place_help(cause.site, cause.module))
            helps = REORDER if update else [*helps, PROTECT]
        elif pointer is not None:
            why = "a write through `data_ptr()`, as by a Triton kernel, moves no version"
            label = f"code that gets the address here changes {elements}"
            helps = ["give that code a `.clone()` to write to", PROTECT]
        elif sent is not None and exported is None:
            why = f"{OTHER_PROCESS} shares this memory, and its writes move no version"
            label = f"{OTHER_PROCESS} shares this memory, and later changes {elements}"
            helps = [keep_copy(conflict), PROTECT]
        else:
            other = save.record.exported_to if save.record else NUMPY
            why = f"{other} shares this memory, and its writes move no version"
            if exported is not None and place is not exported:
                also += related("created", f"{other} got the memory here", exported)
            else:
                label = f"{other} shares this memory, and later changes {elements}"
            helps = [f"let {other} and PyTorch each have their own memory: `.copy()` or `.clone()`", PROTECT]
        if conflict.kept_in and not update:
            helps = cures(conflict.kept_in)
        self.found(
            place,
            label,
            message="this silently changes a tensor that backward still needs, so the gradient can be wrong",
            also=also,
            notes=[f"PyTorch raises nothing: {why}"] + [COMPILED] * bool(cause and cause.is_compiled),
            help=helps,
            module=cause and cause.module,
            picture=elements.picture,
            facts=facts_of(conflict, cause, update),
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


def _numpy_write(exported: CallSite) -> Locatable | None:
    """The line that writes to the array from `array = tensor.numpy()`, if its function has just one."""
    node = node_of(exported)
    statement = statement_of(node) if node else None
    if not isinstance(statement, ast.Assign) or not isinstance(statement.targets[0], ast.Name):
        return None
    if statement.value is not node or not ast.unparse(node).endswith(".numpy()"):
        return None
    writes = [
        each
        for each in ast.walk(scope_of(statement))
        if (name := root_name(written_by(each))) and name.id == statement.targets[0].id
        if start_of(each) > start_of(statement)
    ]
    return code_of(writes[0]).location(writes[0]) if len(writes) == 1 else None


CHECKS = [UntrackedWrite]
