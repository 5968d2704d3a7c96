"""saved-overwritten, stale-weights and untracked-write: backward needs a tensor that has changed."""

from __future__ import annotations

import ast
from typing import Any

from torch import Tensor

from torchsan.checks import advice
from torchsan.checks.base import Check, Desk, Place, location_of, related
from torchsan.checks.elements import Elements
from torchsan.checks.steps import DESCENTS, Steps, Update
from torchsan.checks.syntax import (
    as_receiver,
    holder_of,
    location_near,
    node_of,
    offer,
    operands_of,
    parent_of,
    root_name,
    scope_of,
    start_of,
    statement_of,
    written_by,
)
from torchsan.findings.finding import Related
from torchsan.trace.events import Backward, Call, Step
from torchsan.trace.introspection import FUSED_OPTIMIZER_PREFIX
from torchsan.trace.memory import NUMPY, OTHER_LIBRARY, OTHER_PROCESS, memory_of
from torchsan.trace.sites import Site
from torchsan.undo import conflicts
from torchsan.undo.conflicts import CHECKPOINT, Conflict, cures
from torchsan.undo.save import Cause

COMPILED = "the write is inside compiled code; to see its line, run once with TORCHDYNAMO_DISABLE=1"
_REORDER = [
    "call every backward that needs these weights before the step",
    "or run this forward again after the step",
    "or, if the graph was carried over from an earlier iteration, `.detach()` what carries it",
]


class Overwritten(Check):
    kinds = ("saved-overwritten", "stale-weights", "untracked-write")
    before = DESCENTS
    after = frozenset({"as_tensor", "asarray", "Tensor", "data"})

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._steps = Steps(self)

    def calling(self, call: Call) -> None:
        self._steps.descending(call)

    def stepped(self, step: Step) -> None:
        self._steps.stepped(step)

    def backward_finished(self, backward: Backward) -> None:
        self._steps.backward_finished(backward)

    def called(self, call: Call) -> None:
        if call.name == "data":
            self._steps.took_data(call)
            return
        # These may share an array's memory, as `from_numpy` does, and then they are the line to name.
        kind = type(call.receiver)
        is_on_device = hasattr(kind, "__cuda_array_interface__") and not isinstance(call.receiver, Tensor)
        memory = memory_of(call.result) if is_on_device or hasattr(call.receiver, "flat") else None
        if memory is not None and not call.result.untyped_storage().resizable():
            memory.exported_at, memory.exported_to = call.site, OTHER_LIBRARY if is_on_device else NUMPY

    def start(self) -> None:
        super().start()
        conflicts.observers.append(self._observe)

    def stop(self) -> None:
        super().stop()
        if self._observe in conflicts.observers:
            conflicts.observers.remove(self._observe)

    def _observe(self, conflict: Conflict) -> None:
        try:
            update = self._steps.since(conflict.save)
            if conflict.changed is not None and not conflict.save.is_bookkeeping:
                self._untracked(conflict, update)
            elif update is not None:
                self._stale_weights(conflict, update)
            elif conflict.error is not None:
                self._overwritten(conflict)
        except Exception as error:
            self.faulted(error)

    def _overwritten(self, conflict: Conflict) -> None:
        save = conflict.save
        cause = conflict.cause or (save.counter.last_cause if save.counter else None)
        if cause is None:
            message = "a tensor that backward still needs has changed, through a write that torchsan did not see"
            notes = ["such a write comes from another thread, from foreign code, or from before the watch began"]
            if save.memory is None:
                notes = ["writes to sparse, nested, quantized, meta and wrapped tensors are not traced"]
            label = _saved_label(conflict)
            also = related("saved", label, save.site) + related("needed", "needed here", conflict.needed_at)
            helps = cures(conflict.kept_in) if conflict.kept_in else [_keep_copy(conflict)]
            details: dict[str, Any] = {"notes": notes, "help": helps, "error": conflict.error}
            self.found("saved-overwritten", save.site, message, label, also=also, **details)
            return
        elements = _elements(conflict, cause)
        message, label, notes = "this write changes a tensor that backward still needs", f"overwrites {elements}", []
        if elements is not None and elements.amount == 0 and not cause.is_exact:
            # An earlier write was taken to touch it, so the ones after that were not looked at.
            elements = Elements(save.form, None)
            label = f"may overwrite {elements}"
        elif elements is None and conflict.kept_in:
            label = f"replaces the values of {save.form}"
        elif elements is None or elements.amount == 0:
            elements = None
            message = "this write moves the version of a tensor that backward still needs"
            label = "touches none of the saved elements"
            notes = [
                "no write changed what was saved, so PyTorch's check is only cautious: "
                "all views of a tensor share one version"
            ]
        out_of_place = advice.out_of_place(cause.site, cause.module)
        helps = advice.alternatives(_keep_copy(conflict), out_of_place, None if save.ledger else advice.PROTECT)
        self.found(
            "saved-overwritten",
            cause.site,
            message,
            label,
            also=_places(conflict),
            notes=notes + [COMPILED] * cause.is_compiled,
            help=cures(conflict.kept_in) if conflict.kept_in else helps,
            module=cause.module,
            picture=elements and elements.picture,
            facts=_facts(conflict, cause) | {"touched": elements is not None},
            error=conflict.error,
        )

    def _stale_weights(self, conflict: Conflict, update: Update) -> None:
        if conflict.error is None and self.desk.counts_repeat("stale-weights", update.site):
            return
        cause = conflict.cause
        notes = ["protect() gave backward the old weights; a gradient at those is rarely what was meant"]
        self.found(
            "stale-weights",
            update.site,
            "this step changes weights that a later backward still needs",
            f"{update.optimizer or 'this step'} updates {(cause and cause.form) or conflict.save.form} in place",
            also=_places(conflict, "the weights"),
            notes=notes if conflict.error is None else [],
            help=_REORDER,
            facts=_facts(conflict, cause, update),
            error=conflict.error,
        )

    def _untracked(self, conflict: Conflict, update: Update | None) -> None:
        save, cause = conflict.save, conflict.cause
        exported = save.memory.exported_at if save.memory else None
        pointer = save.memory.pointer_taken_at if save.memory and not exported else None
        sent = save.memory.shared_at if save.memory else None
        shared_at = (_numpy_write(exported) or exported) if exported else pointer or sent
        place: Place = cause.site if cause else shared_at or save.site
        place = update.site if update and update.optimizer else place
        if self.desk.counts_repeat("untracked-write", place):
            return
        assert conflict.changed is not None
        elements = Elements.of_mask(conflict.changed, save.form)
        also, label = _places(conflict), f"changes {elements}"
        if cause is not None:
            why = _why_unchecked(conflict, cause)
            helps = advice.alternatives(_keep_copy(conflict), advice.out_of_place(cause.site, cause.module))
            helps = _REORDER if update else [*helps, advice.PROTECT]
        elif pointer is not None:
            why = "a write through `data_ptr()`, as by a Triton kernel, moves no version"
            label = f"code that gets the address here changes {elements}"
            helps = ["give that code a `.clone()` to write to", advice.PROTECT]
        elif sent is not None and exported is None:
            why = f"{OTHER_PROCESS} shares this memory, and its writes move no version"
            label = f"{OTHER_PROCESS} shares this memory, and later changes {elements}"
            helps = [_keep_copy(conflict), advice.PROTECT]
        else:
            other = save.memory.exported_to if save.memory else NUMPY
            why = f"{other} shares this memory, and its writes move no version"
            if exported is not None and place is not exported:
                also += related("created", f"{other} got the memory here", exported)
            else:
                label = f"{other} shares this memory, and later changes {elements}"
            helps = [f"let {other} and PyTorch each have their own memory: `.copy()` or `.clone()`", advice.PROTECT]
        if conflict.kept_in and not update:
            helps = cures(conflict.kept_in)
        self.found(
            "untracked-write",
            place,
            "this silently changes a tensor that backward still needs, so the gradient can be wrong",
            label,
            also=also,
            notes=[f"PyTorch raises nothing: {why}"] + [COMPILED] * bool(cause and cause.is_compiled),
            help=helps,
            module=cause and cause.module,
            picture=elements.picture,
            facts=_facts(conflict, cause, update),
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


def _elements(conflict: Conflict, cause: Cause) -> Elements | None:
    if cause.form is None or (conflict.cause is None and conflict.save.cause is None):
        return None
    return Elements.of_write(cause.form.region, cause.selection, conflict.save.form)


def _saved_label(conflict: Conflict, what: str | None = None) -> str:
    if conflict.kept_in == CHECKPOINT:
        return f"checkpointing runs this again in backward, and reads {what or 'the tensor'} anew"
    if conflict.kept_in:
        return f"{conflict.saver} keeps {what or 'it'} as `{conflict.kept_in}`"
    what = what or ("its result" if conflict.is_result else "its input")
    return f"{conflict.saver} saved {what} here"


def _places(conflict: Conflict, what: str | None = None) -> list[Related]:
    places = related("saved", _saved_label(conflict, what), conflict.save.site)
    if location_of(conflict.needed_at) != location_of(conflict.save.site):
        places += related("needed", "needed here", conflict.needed_at)
    return places


def _keep_copy(conflict: Conflict) -> str:
    save = conflict.save
    if not conflict.is_result:
        argument = _saved_argument(conflict)
        if argument is None:
            return f"give {conflict.saver} a `.clone()` of that tensor"
        return offer(f"give {conflict.saver} its own copy", f"{as_receiver(save.site.code, argument)}.clone()")
    node = node_of(save.site)
    is_own = save.site.is_direct and isinstance(node, ast.expr) and not isinstance(parent_of(node), ast.Expr)
    source = f"{as_receiver(save.site.code, node)}.clone()" if node and is_own else None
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


def _facts(conflict: Conflict, cause: Cause | None, update: Update | None = None) -> dict[str, str | int | bool]:
    facts: dict[str, str | int | bool] = {"saver": conflict.saver, "saved_result": conflict.is_result}
    if conflict.kept_in:
        facts["kept_in"] = conflict.kept_in
    return facts | {"is_step": update is not None} | ({"operation": cause.operation} if cause else {})


def _numpy_write(exported: Site) -> Place | None:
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
    return location_near(exported, writes[0]) if len(writes) == 1 else None
