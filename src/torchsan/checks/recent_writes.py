"""The last writes of the program, for errors that PyTorch raises some time after the write."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from torchsan.checks.base import Check, Reporter
from torchsan.trace import situations
from torchsan.trace.events import ANY_WRITING_CALL, Call, tensors_in
from torchsan.trace.listeners import FIRST_CALLS, Interest
from torchsan.trace.private import root_of, version_of
from torchsan.trace.sites import CallSite


class RecentWrite(NamedTuple):
    """A write, with the size of its target's base and the version before it."""

    site: CallSite
    numel: int
    version: int


class RecentWrites(Check):
    """Keeps the last writes for the checks that need it. It reports nothing itself."""

    before_call_names = frozenset({ANY_WRITING_CALL})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self.writes: deque[RecentWrite] = deque(maxlen=512)

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return Interest(FIRST_CALLS, situations.REQUIRES_GRAD | situations.SAVED)

    def before_call(self, call: Call) -> None:
        if call.name != "requires_grad_":
            for target in tensors_in(call.target):
                if not target.is_nested:
                    self.writes.append(RecentWrite(call.site, root_of(target).numel(), version_of(target)))
