"""How much of a program `run --sample` has watched."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Sample:
    """The figures of one process, from its `import torch` on."""

    share: float
    """The share of the time that was asked for."""
    seconds: float = 0.0
    watched_seconds: float = 0.0
    """Those of the start and of the windows, with their opening and closing."""
    windows: int = 0
    """How many came after the start."""
    backward_passes: int = 0
    watched_backward_passes: int = 0
    delay: str | None = None
    """A sentence on why a window opened or closed far too late, if one did."""

    @property
    def is_whole(self) -> bool:
        return self.watched_seconds >= self.seconds


def least_watched(samples: Iterable[Sample | None]) -> Sample | None:
    """That of the process with the most unwatched time. One that trains comes first, since a launcher only waits."""

    def rank(sample: Sample) -> tuple[bool, bool, float, float]:
        return not sample.is_whole, sample.backward_passes > 0, sample.seconds - sample.watched_seconds, sample.seconds

    return max((each for each in samples if each is not None), key=rank, default=None)
