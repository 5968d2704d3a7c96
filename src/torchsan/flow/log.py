"""What the recorder has seen, parameter by parameter. It holds code objects and numbers, and nothing of the program's.

Parameters and optimizers are referred to by their positions in the log. Source is read only for a summary.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from torchsan.flow.folding import Path
from torchsan.flow.model import Fate
from torchsan.source.location import Location
from torchsan.syntax.running import Running

MOST_ENTRIES = 64


class Site(Running, Protocol):
    """A line of the user's, with the library's line that did the work for it, if one did."""

    @property
    def library(self) -> Running | None: ...


class TermSite(NamedTuple):
    """The call that computed a term."""

    site: Site
    callers: tuple[Running, ...] = ()
    """The lines that led there, innermost first, but not those that have led to the backward call too."""


class CutSite(Protocol):
    """A call that takes values without their graph."""

    @property
    def site(self) -> Site: ...
    @property
    def operation(self) -> str: ...
    @property
    def location(self) -> Location: ...


@dataclass(slots=True)
class ParameterRecord:
    """One parameter, and those that later took its name."""

    path: Path
    classes: tuple[str, ...]
    """Those of the modules that hold it, outermost first."""
    elements: int
    is_frozen: bool
    """Whether it required no gradient whenever it was seen."""
    is_input: bool = False
    """Whether it seems to be data that requires a gradient for one step, and so is not to be shown."""
    optimizers: set[int] = field(default_factory=set)


@dataclass(slots=True)
class OptimizerRecord:
    """One optimizer, and those that later took its name."""

    name: str
    class_name: str
    steps: int = 0


@dataclass(slots=True)
class TermRecord:
    """The addends of a loss that one line has made."""

    reaches: set[int] = field(default_factory=set)
    cuts: dict[CutSite, set[int]] = field(default_factory=dict)
    """The parameters behind each cut."""
    count: int = 1


@dataclass(slots=True)
class GradientRecord:
    """What became of the gradients that the repeats of a backward call sent to one parameter."""

    fates: Counter[Fate] = field(default_factory=Counter)
    optimizers: set[int] = field(default_factory=set)
    cleared_at: Site | None = None


@dataclass(slots=True, eq=False)
class BackwardRecord:
    """A backward call with one loss, and its repeats."""

    site: Site
    callers: tuple[Running, ...]
    terms: dict[TermSite, TermRecord]
    is_split: bool
    """Whether its forward pass was followed. If not, the whole loss is one term, without cuts."""
    count: int = 1
    gradients: dict[int, GradientRecord] = field(default_factory=dict)
    error: str | None = None
    later_callers: set[tuple[Running, ...]] = field(default_factory=set)
    """The ways in which its repeats were reached."""

    def gradient(self, parameter: int) -> GradientRecord:
        return self.gradients.setdefault(parameter, GradientRecord())


@dataclass(slots=True)
class FlowLog:
    """All that a `Flow` is made of."""

    parameters: list[ParameterRecord] = field(default_factory=list)
    optimizers: list[OptimizerRecord] = field(default_factory=list)
    backwards: list[BackwardRecord] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)
    later_calls: int = 0
    """How many backward calls came after the first steps of their loops."""
    calls_for_inputs: int = 0
    """How many calls of `autograd.grad` asked for no parameter's gradient."""
    calls_left_out: int = 0
    """How many had a new loss when the log was full."""
    is_cut_short: bool = False
    """Whether the program would have gone on when the recording ended."""

    @property
    def calls(self) -> int:
        return sum(each.count for each in self.backwards) + self.calls_for_inputs + self.calls_left_out

    def add(self, call: BackwardRecord) -> BackwardRecord | None:
        """Gives the entry that the call is a repeat of, or else the call itself as a new entry, if there is room."""
        entry = next((each for each in self.backwards if self._has_same_loss(each, call)), None)
        if entry is None and len(self.backwards) >= MOST_ENTRIES:
            self.calls_left_out += 1
            return None
        if entry is None:
            self.backwards.append(call)
            return call
        entry.count += 1
        entry.later_callers.add(call.callers)
        if entry.is_split and not call.is_split:
            return entry
        if call.is_split and not entry.is_split:
            entry.terms, entry.is_split = {}, True
        for site, term in call.terms.items():
            if (known := entry.terms.setdefault(site, term)) is not term:
                known.count += 1
                known.reaches |= term.reaches
                for cut, parameters in term.cuts.items():
                    known.cuts.setdefault(cut, set()).update(parameters)
        return entry

    def add_uncovered(self, gap: str) -> None:
        if gap not in self.uncovered:
            self.uncovered.append(gap)

    def _has_same_loss(self, entry: BackwardRecord, call: BackwardRecord) -> bool:
        """A loop's loss may gain a term, or skip a layer. A helper that another line calls must get the same loss."""
        if entry.site != call.site:
            return False
        before, now = self._reach_of_terms(entry), self._reach_of_terms(call)
        if entry.is_split != call.is_split:
            before, now = ({TermSite(call.site): set().union(*each.values())} for each in (before, now))
        if call.callers not in (entry.callers, *entry.later_callers):
            return before == now
        shared = [(before[site], now[site]) for site in before if site in now]
        return any(one == other or (one & other and self._roots(one) == self._roots(other)) for one, other in shared)

    def _reach_of_terms(self, call: BackwardRecord) -> dict[TermSite, set[int]]:
        return {
            site: {each for each in term.reaches if not self.parameters[each].is_input}
            for site, term in call.terms.items()
        }

    def _roots(self, parameters: Iterable[int]) -> set[Path]:
        records = (self.parameters[each] for each in parameters)
        return {each.path[: len(each.path) - len(each.classes)] for each in records}
