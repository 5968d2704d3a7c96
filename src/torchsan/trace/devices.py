"""Work on a GPU without holding the program up: when the host may wait for a device, and how streams are ordered."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from torchsan.trace import nodes

_ASYNCHRONOUS = ("cuda", "xpu")
"""Devices whose copies need not block the host."""
FIRST_ROUNDS = 3
"""A CUDA graph is usually captured at the fourth run."""


def is_capturing(device: torch.device) -> bool:
    """Whether work for this device is going into a CUDA graph. A host sync would abort that, and nothing has values."""
    if device.type == "cpu":
        return False
    ask = getattr(getattr(torch, device.type, None), "is_current_stream_capturing", None)
    return ask is not None and bool(ask())


class SyncBudget:
    """Lets a line wait for a device in its first three rounds, then in the 8th, the 16th and so on.

    A round is `visits` visits, or those between two backward passes if they are fewer. The CPU needs no budget.
    """

    def __init__(self, visits: int = 1) -> None:
        self._visits = visits
        self._spent: dict[Hashable, tuple[int, int, int]] = {}  # the round, its backward pass, and its visits so far

    def allows(self, device: torch.device, line: Hashable) -> bool:
        """Count a visit, and say whether it may sync."""
        if device.type == "cpu":
            return True
        if is_capturing(device):
            return False
        number, passes, visits = self._spent.get(line, (0, -1, 0))
        if passes != nodes.backward_passes or visits == self._visits:
            number, visits = number + 1, 0
        self._spent[line] = number, nodes.backward_passes, visits + 1
        return number <= FIRST_ROUNDS or (number >= 8 and not number & (number - 1))

    def reset(self) -> None:
        self._spent.clear()


journal_syncs = SyncBudget(visits=256)
"""For finding out what a write did to a saved tensor."""


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move an index from the host without waiting. The driver stages unpinned memory before it returns."""
    if not tensor.is_cpu or device.type == "cpu":
        return tensor
    return tensor.clone().to(device, non_blocking=device.type in _ASYNCHRONOUS)


class PendingFlag:
    """A boolean that a device is computing. Ask `is_ready` later, and it can be read without waiting."""

    def __init__(self, flag: Tensor) -> None:
        self.device = flag.device
        self._flag, self._copied = flag, None
        if self.is_supported(flag.device):
            self._flag = flag.to("cpu", non_blocking=True)
            self._copied = torch.accelerator.current_stream(flag.device).record_event()

    @staticmethod
    def is_supported(device: torch.device) -> bool:
        """Whether it ever becomes ready."""
        return device.type in _ASYNCHRONOUS

    def is_ready(self) -> bool:
        return self._copied is not None and not is_capturing(self.device) and self._copied.query()

    def wait(self) -> bool:
        if self._copied is not None and not self._copied.query():
            self._copied.synchronize()
        return bool(self._flag)


class Streams:
    """The streams on which one storage was saved, written or copied by us.

    The program orders its own work between streams, but not our copies: one that is made on the writer's stream may be
    read by backward on another. With one stream, all this does nothing. It never makes the host wait.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seen: set[torch.Stream] = set()

    @staticmethod
    def of(device: torch.device) -> Streams | None:
        has_streams = hasattr(getattr(torch, device.type, None), "current_stream") and device.type != "cpu"
        return Streams(device) if has_streams else None

    def add_current(self) -> torch.Stream:
        stream: torch.Stream = torch.accelerator.current_stream(self._device)
        self._seen.add(stream)
        return stream

    @contextmanager
    def in_order(self) -> Iterator[None]:
        """The block's work runs after all that the other streams have been given so far, and before what follows."""
        current = self.add_current()
        others = [each for each in list(self._seen) if each != current and self._may_join(each, current)]
        for other in others:
            current.wait_stream(other)
        try:
            yield
        finally:
            for other in others:
                other.wait_stream(current)

    def record_use(self, *copies: Tensor | None) -> None:
        """Keep the allocator from reusing these copies while the current stream may still be reading them."""
        if len(self._seen) > 1:
            current: Any = self.add_current()
            for copy in copies:
                if copy is not None and copy.device == self._device:
                    copy.record_stream(current)

    def _may_join(self, other: torch.Stream, current: torch.Stream) -> bool:
        """A stream that is being captured cannot wait for one that is not, nor be waited for."""
        with_current = is_capturing(self._device)
        with torch.get_device_module(self._device).device(self._device):  # `set_stream` changes the device too
            torch.accelerator.set_stream(other)
            try:
                return is_capturing(self._device) == with_current
            finally:
                torch.accelerator.set_stream(current)
