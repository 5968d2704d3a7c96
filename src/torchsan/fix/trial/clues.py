"""What only a run can tell those who propose an edit, and what an edit's own lines do when they run."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from torchsan.checks.base import location_of
from torchsan.checks.graphs import leaf_of
from torchsan.checks.operators import plain_name
from torchsan.fix.trial.record import Job, Refusal, Run
from torchsan.fix.trial.recorder import Probe, reads_nothing
from torchsan.regions.overlap import overlaps
from torchsan.regions.region import Region
from torchsan.trace.context import running_module
from torchsan.trace.events import ANY_WRITING_CALL, Backward, Call, Step, tensors_in
from torchsan.trace.nodes import walk
from torchsan.trace.private import root_of, unobserved
from torchsan.trace.sites import CallSite, frames
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_BUILT_AT = "_torchsan_built_at"
_EXPANDING = frozenset({"expand", "expand_as", "broadcast_to"})


class Origins(Probe):
    """Where the things that a finding involves were made: often that is the line to change."""

    before_call_names = frozenset({ANY_WRITING_CALL})
    after_call_names = _EXPANDING | {"Module"}

    def after_call(self, call: Call) -> None:
        if call.name == "Module":
            if "inplace" in getattr(type(call.result), "__constants__", ()):
                # In the module itself, so that its copies know it too.
                vars(call.result)[_BUILT_AT] = location_of(call.site)
            return
        if call.site.is_direct and (record := record_of(call.result)) is not None:
            record.listener_state[self] = call.site

    def before_call(self, call: Call) -> None:
        for target in tensors_in(call.target):
            record = existing_record(target)
            if record is not None and self in record.listener_state:
                self.run.expanded_at[self.line_of(call.site)] = location_of(record.listener_state[self])
        if call.kwargs.get("inplace") and not call.site.is_direct and (module := _innermost_module()) is not None:
            # Only a module's first few calls are looked at, since naming it is slow.
            calls = vars(module)["_torchsan_calls"] = vars(module).get("_torchsan_calls", 0) + 1
            if calls <= 8 and _BUILT_AT in vars(module) and (name := running_module(frames())):
                self.run.built_at[name] = vars(module)[_BUILT_AT]

    def call_failed(self, call: Call, error: Exception) -> None:
        if (target := next(tensors_in(call.target), None)) is None:
            return
        has_graph = any(_depends_on_others(each, root_of(target)) for each in call.tensors() if each is not target)
        refusal = Refusal(plain_name(call.name), has_graph, _innermost_module() is not None, bool(self.run.passes))
        self.run.refusals[self.line_of(call.site)] = refusal


def _depends_on_others(tensor: Tensor, own: Tensor) -> bool:
    """Whether a trainable tensor other than `own` lies behind this one."""
    root = root_of(tensor)  # some views raise when asked for their node
    leaves = [root] if root.grad_fn is None else map(leaf_of, walk([root.grad_fn]))
    return tensor.requires_grad and any(leaf is not None and leaf is not own for leaf in leaves)


def _innermost_module() -> nn.Module | None:
    holders = (frame.f_locals.get("self") for frame in frames() if frame.f_code.co_name == "forward")
    return next((each for each in holders if isinstance(each, nn.Module)), None)


class Effects(Probe):
    """Looks at the edited lines, and at who still reads a tensor that one of them no longer writes to."""

    def __init__(self, run: Run, job: Job) -> None:
        super().__init__(run, job)
        self._edited, self._displaced = job.edited, job.displaced
        self._detached: set[StorageRecord | None] = set()
        self._cut_off: set[StorageRecord | None] = set()
        """The weights behind what was detached: since the last backward, and for it."""

    def after_call(self, call: Call) -> None:
        line, receiver = self.line_of(call.site), call.receiver
        if self.run.saw_displaced and self.run.missed_by is None:
            self._look_for_readers(call)
        if not isinstance(receiver, Tensor):
            return
        is_edited = line in self._edited and call.site.is_direct
        if is_edited and call.name in ("long", "bool"):
            with unobserved():
                self.run.is_lossy |= not torch.equal(call.result.to(receiver.dtype), receiver)
        if is_edited and call.name == "copy_" and not receiver.is_floating_point() and not receiver.is_complex():
            with unobserved():
                source = torch.as_tensor(call.args[-1])
                self.run.is_lossy |= not torch.equal(source.to(receiver.dtype).to(source.dtype), source)
        if is_edited and call.name == "detach" and (node := root_of(receiver).grad_fn) is not None:
            self._detached |= {record_of(leaf) for leaf in map(leaf_of, walk([node])) if leaf is not None}
        if is_edited and call.name == "clone":
            self.run.copies_a_leaf |= receiver.is_leaf and receiver.requires_grad
        if self._displaced is None or call.target is not None:
            return
        if (line, plain_name(call.name)) == self._displaced or (is_edited and call.name == "clone"):
            record = record_of(receiver)
            if record is not None and record is not next(map(existing_record, tensors_in(call.result)), None):
                self.run.saw_displaced = True
                record.listener_state.setdefault(self, set()).add(Region.of(receiver))

    def _look_for_readers(self, call: Call) -> None:
        if call.name == "grad" and isinstance(call.receiver, Tensor) and len(call.args) == 1:
            if call.result is None and not call.receiver.is_leaf:  # it was meant to be the leaf
                self.run.missed_by = self.line_of(call.site)
        elif call.name != "requires_grad_" and not reads_nothing(call):
            self._check(call.site, list(call.tensors()))

    def before_backward(self, backward: Backward) -> None:
        if backward.is_outermost:
            self._cut_off, self._detached = self._detached, set()

    def after_step(self, step: Step) -> None:
        if self._cut_off:
            self.run.steps_after_detaching = True
            self.run.steps_detached_weights |= not self._cut_off.isdisjoint(map(record_of, step.updated + step.idle))
        self._check(step.site, step.updated + step.idle)

    def _check(self, site: CallSite, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            record = existing_record(tensor)
            if record and any(overlaps(Region.of(tensor), old) for old in record.listener_state.get(self, ())):
                self.run.missed_by = self.run.missed_by or self.line_of(site)
