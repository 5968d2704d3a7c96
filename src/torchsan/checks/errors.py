"""The base of the checks that explain one of PyTorch's own errors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from types import FrameType

from torch import Tensor

from torchsan.checks.base import Check
from torchsan.syntax.handlers import has_fallback, may_catch
from torchsan.syntax.running import node_of
from torchsan.trace.context import is_in_module_call, running_module
from torchsan.trace.events import Backward, Call, tensors_in
from torchsan.trace.sites import LIBRARY, USER, CallSite, Instruction, owners, site_in, trail_of


@dataclass
class Failure:
    """An error that PyTorch has raised, with the user's line and the frames that led to it, innermost first."""

    error: BaseException
    site: CallSite
    trail: list[tuple[FrameType, int]]
    call: Call | None
    """The call that failed, if it was seen."""

    @property
    def target(self) -> Tensor | None:
        """What the call was about to write to."""
        return next(tensors_in(self.call.target), None) if self.call else None

    @property
    def is_in_forward(self) -> bool:
        return is_in_module_call(frame for frame, _ in self.trail)

    @cached_property
    def module(self) -> str | None:
        return running_module(frame for frame, _ in self.trail)


class ErrorCheck(Check):
    """A check that is asked to `explain` each new error, unless the program is ready to catch it."""

    def explain(self, failure: Failure) -> None:
        """File a finding, with `error=failure.error`, if the error is of this check's kind."""
        raise NotImplementedError

    def call_failed(self, call: Call, error: Exception) -> None:
        self.escaped(error, call)

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        self.escaped(error)

    def escaped(self, error: BaseException, call: Call | None = None) -> None:
        """An error has left this call into PyTorch; or, without `call`, a backward pass or the whole program."""
        if not isinstance(error, RuntimeError | TypeError | IndexError) or self.reporter.has_explained(error):
            return
        trail = trail_of(error)
        site = site_in(trail)
        if site is None:
            return
        if call is not None and may_catch(map(node_of, _library_lines(trail)), error):
            return  # if it gets out, it is explained then
        if call is not None and has_fallback(node_of(site)):
            self.reporter.dismiss(error)
        else:
            self.explain(Failure(error, site, trail, call))


def _library_lines(trail: list[tuple[FrameType, int]]) -> list[Instruction]:
    """Those between the failure and the user's own code."""
    inner = takewhile(lambda entry: owners[entry[0].f_code.co_filename] != USER, trail)
    return [Instruction(frame.f_code, lasti) for frame, lasti in inner if owners[frame.f_code.co_filename] == LIBRARY]
