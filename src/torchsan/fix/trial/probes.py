"""The probes that the edits of many kinds need, and the list of all probes."""

import ast

import torch
from torch import Tensor, nn

from torchsan.findings.registry import KINDS
from torchsan.fix.trial.recorder import Probe, ResultRecorder, reads_nothing
from torchsan.fix.trial.uninitialized import UninitializedMemoryFiller
from torchsan.operators import plain_name
from torchsan.regions.overlap import overlaps
from torchsan.regions.region import Region
from torchsan.syntax.nodes import parent_of
from torchsan.syntax.running import node_of
from torchsan.trace.context import running_module
from torchsan.trace.events import ANY_WRITING_CALL, Call, Step, tensors_in
from torchsan.trace.private import unobserved
from torchsan.trace.sites import CallSite, frames
from torchsan.trace.storage_records import existing_record, record_of
from torchsan.trace.torch_frames import is_module_called_directly

_BUILT_AT = "_torchsan_built_at"


def all_probes() -> list[type[Probe]]:
    """The probes of every trial: those that all edits need, and then each kind's own."""
    of_kinds = [probe for kind in KINDS.values() if (module := kind.load("probes")) for probe in module.PROBES]
    return [UninitializedMemoryFiller, ResultRecorder, WriteProbe, EditProbe, *of_kinds]


class WriteProbe(Probe):
    """Notes what is needed to put a write out of place: which operation it was, or where its module was built."""

    before_call_names = frozenset({ANY_WRITING_CALL})
    after_call_names = frozenset({"Module"})

    def after_call(self, call: Call) -> None:
        if "inplace" in getattr(type(call.result), "__constants__", ()):
            # In the module itself, so that its copies know it too.
            vars(call.result)[_BUILT_AT] = self.location_of(call.site)

    def before_call(self, call: Call) -> None:
        if call.kwargs.get("inplace") and not call.site.is_direct and (module := innermost_module()) is not None:
            # Only a module's first few calls are looked at, since naming it is slow.
            calls = vars(module)["_torchsan_calls"] = vars(module).get("_torchsan_calls", 0) + 1
            is_wanted = calls <= 8 and _BUILT_AT in vars(module) and not _is_called_for_its_write(call.site)
            if is_wanted and (name := running_module(frames())):
                self.run.built_at[name] = vars(module)[_BUILT_AT]

    def call_failed(self, call: Call, error: Exception) -> None:
        if list(tensors_in(call.target)):
            self.run.refused_writes[self.line_of(call.site)] = plain_name(call.name)


def _is_called_for_its_write(site: CallSite) -> bool:
    """Whether the user's line calls the layer and drops the result, so that `inplace=False` would do nothing."""
    node = node_of(site) if site.library else None
    return node is not None and isinstance(parent_of(node), ast.Expr) and is_module_called_directly(site)


def innermost_module() -> nn.Module | None:
    """The module whose `forward` is running, if any."""
    holders = (frame.f_locals.get("self") for frame in frames() if frame.f_code.co_name == "forward")
    return next((each for each in holders if isinstance(each, nn.Module)), None)


class EditProbe(Probe):
    """Watches what the edited lines do, and who still reads a tensor that one of them no longer writes to."""

    needs_edit = True

    def after_call(self, call: Call) -> None:
        line, receiver = self.line_of(call.site), call.receiver
        if self.run.saw_out_of_place_call and self.run.stale_read_at is None:
            self._look_for_readers(call)
        if not isinstance(receiver, Tensor):
            return
        is_edited = line in self.spec.edited and call.site.is_direct
        if is_edited and call.name in ("long", "bool"):
            with unobserved():
                self.run.has_lossy_conversion |= not torch.equal(call.result.to(receiver.dtype), receiver)
        if is_edited and call.name == "copy_" and not receiver.is_floating_point() and not receiver.is_complex():
            with unobserved():
                source = torch.as_tensor(call.args[-1])
                self.run.has_lossy_conversion |= not torch.equal(source.to(receiver.dtype).to(source.dtype), source)
        if is_edited and call.name == "clone":
            self.run.copies_a_leaf |= receiver.is_leaf and receiver.requires_grad
        if self.spec.out_of_place_call is None or call.target is not None:
            return
        if (line, plain_name(call.name)) == self.spec.out_of_place_call or (is_edited and call.name == "clone"):
            record = record_of(receiver)
            if record is not None and record is not next(map(existing_record, tensors_in(call.result)), None):
                self.run.saw_out_of_place_call = True
                record.listener_state.setdefault(self, set()).add(Region.of(receiver))

    def _look_for_readers(self, call: Call) -> None:
        if call.name == "grad" and isinstance(call.receiver, Tensor) and len(call.args) == 1:
            if call.result is None and not call.receiver.is_leaf:  # it was meant to be the leaf
                self.run.stale_read_at = self.line_of(call.site)
        elif call.name != "requires_grad_" and not reads_nothing(call):
            self._note_stale_read(call.site, list(call.tensors()))

    def after_step(self, step: Step) -> None:
        self._note_stale_read(step.site, step.updated + step.idle)

    def _note_stale_read(self, site: CallSite, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            record = existing_record(tensor)
            if record and any(overlaps(Region.of(tensor), old) for old in record.listener_state.get(self, ())):
                self.run.stale_read_at = self.run.stale_read_at or self.line_of(site)
