"""Writes down what a running program computes: each line's values, and every gradient."""

import itertools
import os
import threading
import traceback
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from torchsan.checks.calls import is_uninitialized, only_takes_the_shape
from torchsan.checks.graphs import leaf_of
from torchsan.fix.trial.digests import digest_of
from torchsan.fix.trial.record import BackwardPass, Gradient, Line, RecordedCall, RunRecord, TrialSpec
from torchsan.operators import Result, out_of_place_names
from torchsan.operators.families import CONVERSIONS, RESHAPES
from torchsan.source.location import Location
from torchsan.source.ownership import is_user_code
from torchsan.source.sites import locate
from torchsan.trace import torch_frames
from torchsan.trace.events import Backward, Call, Step, tensors_in
from torchsan.trace.listeners import Listener
from torchsan.trace.nodes import nodes_of, walk
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import existing_record, record_of

_SPACES = (torch, Tensor, torch.nn.functional, torch.nn.init, torch.autograd, torch.ops.aten)
EVERY_CALL = frozenset(
    [name for space in _SPACES for name in dir(space)]
    + [f"{space}_{name}" for space in ("linalg", "fft", "special") for name in dir(getattr(torch, space))]
    + ["Parameter", "data="]
)

# They only pass elements on, which may be uninitialised. Whatever computes with those is recorded.
_MOVES = CONVERSIONS | RESHAPES | {"clone", "__deepcopy__", "untyped_storage", "Tensor", "Parameter", "pin_memory"}
_FILLING = frozenset({"Parameter", "tensor", "Tensor", "data=", "copy_", "__setitem__", "requires_grad_"})
# Iterating over a tensor calls `unbind`, and an edit may well put an indexed loop in its place.
_SPLITTING = out_of_place_names(lambda row: row.result is Result.VIEW and row.returns_tuple) - {"unbind"}
_ALWAYS_UP_TO = 256
"""After this many visits, a line is recorded ever more seldom."""


def reads_nothing(call: Call) -> bool:
    """Whether the call only makes a view, or takes a shape."""
    if only_takes_the_shape(call):
        return True
    if call.target is not None or not isinstance(receiver := call.receiver, Tensor):
        return False
    record, results = record_of(receiver), list(tensors_in(call.result))
    return record is not None and bool(results) and all(existing_record(each) is record for each in results)


class Probe(Listener):
    """A listener that gathers evidence in the main process of a trial, and writes it to the run's record.

    A kind lists its own in the `PROBES` of its `probes.py`. They keep their results in `run.evidence(...)`.
    """

    after_call_names = EVERY_CALL
    needs_edit = False
    """Whether it has work only in the trial of an edit."""

    def __init__(self, run: RunRecord, spec: TrialSpec) -> None:
        self.run, self.spec = run, spec
        self._lines: dict[tuple[Instruction, str], Line] = {}

    def line_of(self, site: CallSite) -> Line:
        key = site.instruction, site.code.co_filename  # equal code objects may come from different files
        if key not in self._lines:
            location = self.location_of(site)
            self._lines[key] = Line(self.spec.paths.real(os.path.realpath(location.path)), location.line)
        return self._lines[key]

    def location_of(self, site: CallSite) -> Location:
        """The location of a call, as `FixContext.at` takes it."""
        return self.spec.in_joined_notebook(locate(site.instruction.code, site.instruction.lasti))

    def start(self) -> None:
        self.subscribe()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.unsubscribe)

    def on_fault(self, error: Exception) -> None:
        self.run.faults.append("".join(traceback.format_exception(error)))
        self.run.is_recorded = False
        self.unsubscribe()


class ResultRecorder(Probe):
    """Records a digest of what each line computes, and the losses and gradients of each backward pass."""

    def __init__(self, run: RunRecord, spec: TrialSpec) -> None:
        super().__init__(run, spec)
        self._visits: Counter[tuple[Line, str]] = Counter()
        self._order = itertools.count()
        self._leaves: dict[int, Tensor] = {}

    def after_call(self, call: Call) -> None:
        name, site = call.name, call.site
        if torch_frames.is_in_optimizer(site):
            return  # these calls are not always traced; `after_step` records their outcome
        if name in _FILLING and site.is_direct:
            filled = call.result if name in ("Parameter", "tensor", "Tensor") else call.receiver
            if isinstance(filled, Tensor) and (record := record_of(filled)) is not None:
                record.listener_state[self] = self.line_of(site)
        if name in _SPLITTING and site.is_direct and len(self.run.split_shapes) < _ALWAYS_UP_TO:
            self.run.split_shapes.append([tuple(each.shape) for each in tensors_in(call.result)])
        if "inplace" in call.kwargs:  # alike, whichever way the flag is set
            self._record(site, name, [call.result])
        elif name in _MOVES or is_uninitialized(call) or reads_nothing(call):
            return
        elif (target := call.target) is not None:
            self._record(site, name, [each for each in call.tensors() if each is not target])
        else:
            self._record(site, name, list(tensors_in(call.result)) or list(call.tensors()))

    def after_step(self, step: Step) -> None:
        self._record(step.site, "step", step.updated)

    def _record(self, site: CallSite, name: str, tensors: list[Tensor]) -> None:
        if not is_user_code(site.code.co_filename) and threading.current_thread() is not threading.main_thread():
            return  # a library's own threads, such as those that load a checkpoint, run in no fixed order
        key = self.line_of(site), name
        visits = self._visits[key] = self._visits[key] + 1
        if tensors and (visits <= _ALWAYS_UP_TO or not visits % 2 ** (visits.bit_length() - 6)):
            value = RecordedCall(next(self._order), len(self.run.passes), tuple(map(digest_of, tensors)))
            self.run.values.setdefault(key, []).append(value)

    def before_backward(self, backward: Backward) -> None:
        if backward.is_outermost:
            self._leaves = {}
        leaves = [leaf_of(node) for node in walk(nodes_of(backward.roots))]
        self._leaves |= {id(leaf): leaf for leaf in leaves if leaf is not None}

    def after_backward(self, backward: Backward) -> None:
        if not backward.is_outermost:
            return
        leaves, self._leaves = self._leaves.values(), {}
        gradients = [Gradient(digest_of(leaf.grad), self._filled_at(leaf)) for leaf in leaves if leaf.grad is not None]
        self.run.passes.append(BackwardPass([digest_of(each) for each in tensors_in(backward.roots)], gradients))

    def _filled_at(self, leaf: Tensor) -> Line | None:
        record = existing_record(leaf)
        return record.listener_state.get(self) if record else None


class FirstCallListener(Listener):
    """Calls back at the first call into PyTorch, in any process: until then, nothing has been checked."""

    after_call_names = EVERY_CALL

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback

    def after_call(self, call: Call) -> None:
        self.unsubscribe()
        self._callback()

    def call_failed(self, call: Call, error: Exception) -> None:
        self.after_call(call)
