"""Gives uninitialised memory the same contents in every trial, so that two runs of a program can agree."""

import threading

import torch
from torch import Tensor

from torchsan.checks.calls import ALLOCATING, is_uninitialized
from torchsan.fix.trial.record import RunRecord, TrialSpec
from torchsan.fix.trial.recorder import Probe
from torchsan.operators.families import RESIZES
from torchsan.trace.devices import is_capturing
from torchsan.trace.events import Call
from torchsan.trace.private import unobserved
from torchsan.trace.storage_records import bytes_of, record_of

_MOST_BYTES = 2**28  # a larger buffer may count on its pages being handed out only when they are used
# Not 0, or an edit that reads garbage in place of zeros would pass. 1 is nearly always valid as an index.
_GARBAGE = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32, torch.float64), -0.7310586)
_GARBAGE |= dict.fromkeys((torch.int16, torch.int32, torch.int64), 1)


class UninitializedMemoryFiller(Probe):
    """Fills each new uninitialised tensor. A program may compute with such values, and mask the results later."""

    before_call_names = RESIZES
    after_call_names = RESIZES | ALLOCATING

    def __init__(self, run: RunRecord, spec: TrialSpec) -> None:
        super().__init__(run, spec)
        self._thread = threading.local()

    def before_call(self, call: Call) -> None:
        self._thread.bytes_before = call.receiver.untyped_storage().nbytes() if record_of(call.receiver) else 0

    def after_call(self, call: Call) -> None:
        if call.name in RESIZES:
            _fill(call.result, self._thread.bytes_before)
        elif is_uninitialized(call) and call.target is None:
            _fill(call.result, 0)


def _fill(tensor: Tensor, first_byte: int) -> None:
    if type(tensor) is not Tensor or record_of(tensor) is None or tensor.is_quantized or is_capturing(tensor.device):
        return
    storage, size = tensor.untyped_storage(), tensor.element_size()
    if not first_byte < storage.nbytes() <= _MOST_BYTES or first_byte % size or storage.nbytes() % size:
        return
    with unobserved():
        garbage = bytes_of(storage)[first_byte:]
        if tensor.dtype in _GARBAGE:
            garbage.view(tensor.dtype).fill_(_GARBAGE[tensor.dtype])
        else:
            garbage.fill_(1)
