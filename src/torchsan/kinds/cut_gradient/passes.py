"""What is kept of one studied backward pass while the steps after it come in."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

from torch import Tensor

from torchsan.checks.cuts import Leaves, Loss
from torchsan.checks.gradients import BackwardCall
from torchsan.trace.private import version_of
from torchsan.trace.storage_records import record_of

_STEPS_AWAITED = 8
"""Several optimizers may step on one pass, and some only after others have stepped a few times."""


@dataclass(eq=False)
class Pass:
    """A loss, and the leaves that have been stepped on its gradient."""

    loss: Loss
    call: BackwardCall | None
    """None once `Contributions` has lost track of it. Then whatever it reached counts as stepped on it."""
    stepped: Leaves
    steps_left: int = _STEPS_AWAITED


class Snapshot:
    """Tells later whether a leaf has been written, also through `.data`. It holds no values."""

    def __init__(self, leaf: Tensor) -> None:
        record = record_of(leaf)
        self._record = record and weakref.ref(record)
        self._counts = version_of(leaf), record and record.writes

    def differs_from(self, leaf: Tensor) -> bool:
        record = record_of(leaf)
        is_moved = record is not (self._record and self._record())
        return is_moved or self._counts != (version_of(leaf), record and record.writes)
