"""Gives a saved tensor back to backward: as plain PyTorch would while watching, and restored under `protect`."""

from __future__ import annotations

from torch import Tensor

from torchsan.regions.region import Region
from torchsan.trace import faults, hooks, node_names
from torchsan.trace.devices import is_capturing
from torchsan.trace.introspection import version_counter
from torchsan.trace.locking import lock
from torchsan.trace.private import is_custom, is_in_forward_mode, running_node, unobserved, version_of
from torchsan.undo.conflicts import ON_CONFLICT, Conflict
from torchsan.undo.copies import differs_from, laid_out, mark_as_restored
from torchsan.undo.journal import MISSED
from torchsan.undo.refusals import raise_if, refusal
from torchsan.undo.save import DelegatedSave, ProtectedSave, Save, State

REFILLED = "its storage was freed, and has not been refilled with the same values"


def value_of(save: Save) -> Tensor:
    """The tensor that backward gets. The usual case, an unmodified one, takes no lock."""
    tensor, needs_copy = save.tensor, False
    if isinstance(save, ProtectedSave):
        if save.tangent is not None:
            require_same_tangent(save)
        needs_copy = not save.block.is_open and is_custom(running_node())  # whose writes to it would go untraced
    if save.packed_by_hooks is not None:
        hooks.note_original(None)
        return save.packed_by_hooks.unpack(save.packed_by_hooks.packed)
    if tensor is not None and save.is_unmodified and version_counter(tensor) == save.version and not needs_copy:
        hooks.note_original(save.type_and_attributes if save.original is None else save.original)
        return tensor
    tensor = _restored(save) if isinstance(save, ProtectedSave) else _as_plain(save)
    hooks.note_original(save.type_and_attributes if save.is_protected or save.original is None else save.original)
    return tensor


def require_same_tangent(save: ProtectedSave | DelegatedSave) -> None:
    """Autograd keeps a saved tensor's forward-mode tangent itself, out of any hook's reach."""
    if save.tangent is not None and is_in_forward_mode() and version_of(save.tangent.tensor) != save.tangent.version:
        raise refusal(save, "its forward-mode tangent was overwritten too, and hooks cannot keep that")


def _as_plain(save: Save) -> Tensor:
    tensor = save.tensor
    assert tensor is not None
    if version_of(tensor) != save.version:
        error = faults.mark_intended(hooks.version_error(tensor, save.version, save.output, save.operation))
        cause = save.first_write()
        ON_CONFLICT.emit(Conflict(save, cause if cause and cause.moves_version else None, error=error))
        try:
            raise error
        finally:
            del error  # or its traceback would hold this frame, and this frame it
    report_changes(save, tensor)
    return tensor


def report_changes(save: Save, now: Tensor, *, is_recomputed: bool = False) -> None:
    """Report it if backward is about to use other values than were saved. On a device this waits."""
    try:
        may_compare = ON_CONFLICT.audience and save.may_differ() and not is_capturing(now.device)
        changed = save.differences_in(now) if may_compare else None
        with unobserved():
            if changed is None or not changed.any():
                return
    except Exception as error:
        faults.report(error)
        return
    ON_CONFLICT.emit(Conflict(save, save.first_write(), changed=changed, is_recomputed=is_recomputed))


def _restored(save: ProtectedSave) -> Tensor:
    if save.why_lost:
        raise refusal(save, save.why_lost)
    if save.fingerprint is not None and save.tensor is not None:
        return _refilled(save, save.tensor, save.fingerprint)
    if save.record is None and save.snapshot is not None:
        ON_CONFLICT.emit(Conflict(save, None))
        return save.snapshot.clone()  # in sight of any mode, since a tracer's tensors have no memory either
    with lock, unobserved(), save.in_stream_order():
        state = save.state  # another thread may have lost it just now
        if state is State.LOST or (state is not State.COPIED and save.has_missed_a_write()):
            raise refusal(save, save.why_lost or MISSED)
        if save.snapshot is not None:  # copied again, since backward may write to what it is given
            values = laid_out(save.snapshot, save.region, at_any_price=node_names.is_compiled(running_node()))
            if save.streams:  # on a device, this spares a checkpoint the comparison of its input
                mark_as_restored(values)
        elif save.tensor is not None and state is not State.JOURNALED:
            needs_copy = not save.block.is_open and is_custom(running_node())
            values = laid_out(save.tensor, Region.of(save.tensor), at_any_price=True) if needs_copy else save.tensor
        else:
            assert save.history is not None
            values = save.history.values_at(save.cursor, save.view_spec)
        if save.streams:
            save.streams.record_use(save.snapshot, values)
    ON_CONFLICT.emit(Conflict(save, None))
    return values


def _refilled(save: Save, tensor: Tensor, fingerprint: Tensor) -> Tensor:
    """The tensor itself, if its freed storage holds the saved values again."""
    if save.region.span[1] > tensor.untyped_storage().nbytes():
        raise refusal(save, REFILLED)
    with save.in_stream_order():
        raise_if(lambda: differs_from(fingerprint, tensor), tensor, lambda: refusal(save, REFILLED))
    return tensor
