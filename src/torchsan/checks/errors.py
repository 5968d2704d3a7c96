"""The ground that checks share when they explain one of PyTorch's own errors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from types import FrameType

from torchsan.checks.base import Check
from torchsan.checks.handlers import has_fallback, may_catch
from torchsan.trace.context import running_module
from torchsan.trace.events import Backward, Call
from torchsan.trace.sites import LIBRARY, USER, Site, Spot, owners, site_in, trail_of


@dataclass
class Failure:
    error: BaseException
    site: Site
    trail: list[tuple[FrameType, int]]
    call: Call | None
    """The call that failed, if it was seen."""

    @cached_property
    def module(self) -> str | None:
        return running_module(frame for frame, _ in self.trail)


class ErrorCheck(Check):
    def explain(self, failure: Failure) -> None:
        """File a finding, with `error=failure.error`, if the error is of this check's kinds."""
        raise NotImplementedError

    def failed(self, call: Call, error: Exception) -> None:
        self.escaped(error, call)

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        self.escaped(error)

    def escaped(self, error: BaseException, call: Call | None = None) -> None:
        if not isinstance(error, RuntimeError | TypeError | IndexError) or self.desk.has_explained(error):
            return
        trail = trail_of(error)
        site = site_in(trail)
        if site is None:
            return
        if call is not None and may_catch(_library_lines(trail), error):
            return  # if it gets out, it is explained then
        if call is not None and has_fallback(site):
            self.desk.dismiss(error)
        else:
            self.explain(Failure(error, site, trail, call))


def _library_lines(trail: list[tuple[FrameType, int]]) -> list[Spot]:
    """Those between the failure and the user's own code."""
    inner = takewhile(lambda spot: owners[spot.code.co_filename] != USER, (Spot(f.f_code, at) for f, at in trail))
    return [spot for spot in inner if owners[spot.code.co_filename] == LIBRARY]
