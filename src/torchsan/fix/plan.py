"""What a kind's `propose` is given, and what it hands back to be verified."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from torchsan.findings.finding import Finding, Role
from torchsan.fix.comparison import Extent
from torchsan.fix.draft import Draft, line_at
from torchsan.fix.trial.record import RunRecord
from torchsan.fix.trial_runner import TrialRunner
from torchsan.source.location import Location
from torchsan.source.ownership import is_user_code
from torchsan.source.paths import is_pseudo
from torchsan.syntax.code import Change, Code

OUR_FAULT = "a fault in torchsan itself, not in your program:\n"


@dataclass(frozen=True)
class Proposal:
    """One edit that may cure a finding. Its summary completes the sentence "I tried to ..."."""

    summary: str
    changes: list[Change]
    made_out_of_place: str | None = None
    """The operation that no longer writes in place. Then nothing may read the old tensor afterwards."""
    detaches: bool = False
    """Whether it cuts a graph. Then no weight may lose a gradient that the plan's other edits give it."""
    objection: Callable[[RunRecord], str | None] = lambda run: None
    """The kind's own test of this edit's run, as by the evidence of its probes. It gives the reason to refuse."""
    merged_leaves: int = 0
    """How many parameters it replaces by others, which then get their gradients. So many fewer leaves may get one."""


AS_WRITTEN = Proposal("the original", [])


@dataclass(frozen=True)
class Plan:
    """Edits to try, the neatest first, and the tests that one must pass to be kept."""

    proposals: list[Proposal]
    reference: Proposal | None = None
    """A program that computes what is meant when it runs under `protect`. It need not be fit to keep."""
    extent: Extent = Extent.WHOLE
    """How far an edit must agree with the reference."""
    saving: str | None = None
    """What an edit saves, if it is meant to save memory or disk. A program may print its sizes, so the edit need not
    print what the reference does. The proof says where it does not."""
    alternatives: list[Proposal] = field(default_factory=list)
    """Edits for what else the author may have meant. If they run and give other results, the author must choose."""
    ambiguity: str = "these edits both run, and give different results"
    """What to tell the author then."""
    keeps_earlier_results: bool = False
    """All that was computed before PyTorch raised must stay as it was."""
    must_change_gradients: bool = False
    """Some gradient must change, since a part of the loss had none."""
    is_fallback: bool = False
    """Whether to skip this plan if the reference of an earlier one has run."""


class NoEdit(Exception):
    """A cure cannot be written for this code, or has failed a test. Its text tells the user why."""


@dataclass(frozen=True)
class CureEdit:
    """The edit for a `Cure`, with the kind's own evidence. It changes the algorithm, so no reference run can match."""

    proposal: Proposal
    checked: list[str]
    """What the kind's own runs have shown, in sentences for the user."""
    notes: list[str]
    """What else the edit changes."""
    probe_settings: Hashable
    """For the run that the proposal's `objection` gets."""


@dataclass(frozen=True)
class Cure:
    """One of the cures between which the author picks with `--choose`."""

    name: str
    """One of the kind's `choices`."""
    meaning: str
    """What it does, and when to pick it."""
    edit: Callable[[], CureEdit]
    """It may run the program, and raises NoEdit."""


@dataclass(frozen=True)
class Choice:
    """Stands in place of a plan where only the author knows the cure. Without `cures`, only the help lists them."""

    question: str
    cures: tuple[Cure, ...] = ()


class FixContext:
    """A finding, with a run of the program and the source that ran. At first that is the run that gave the finding."""

    def __init__(self, finding: Finding, draft: Draft, run: RunRecord, runner: TrialRunner) -> None:
        self.finding, self.run, self._draft, self._runner = finding, run, draft, runner
        self._codes: dict[str, Code] = {}

    def try_out(
        self, changes: list[Change], why: str, probe_settings: Hashable, most_steps: int, repeat: int = 0
    ) -> FixContext:
        """Run this source with these changes, under `protect`, for the evidence of the kind's probes."""
        if (draft := self._draft.edited(changes)) is None:
            raise NoEdit("the edit cannot be applied to this code")
        run = self._runner.run(
            draft, why, protect=True, repeat=repeat, probe_settings=probe_settings, most_steps=most_steps
        )
        if not run.is_recorded and run.faults:
            raise NoEdit(OUR_FAULT + run.faults[0])
        return FixContext(self.finding, draft, run, self._runner)

    def changes_to(self, other: FixContext) -> list[Change]:
        return self._draft.changes_to(other._draft)

    def place(self, location: Location) -> str:
        """A location in this source, as the user would look for it in the unedited file: `train.py:7`."""
        return Draft(self._draft.originals).place(self._draft.original_line(line_at(location)))

    def at(self, location: Location | None) -> tuple[Code, Any] | None:
        """The file and the node at a location. None for an installed package, which is never edited."""
        if location is None or is_pseudo(location.path) or not is_user_code(location.path):
            return None
        code = self._code(os.path.realpath(location.path))
        node = code.node_at(location)
        return None if node is None else (code, node)

    def related(self, role: Role) -> tuple[Code, Any] | None:
        return self.at(next((each.location for each in self.finding.related if each.role == role), None))

    def codes(self) -> list[Code]:
        """All of the user's files that ran."""
        paths = (each for each in self.run.loaded if each.endswith((".py", ".ipynb")))
        return [self._code(path) for path in paths if os.path.exists(path)]

    def _code(self, path: str) -> Code:
        if path not in self._codes:
            self._codes[path] = Code(self._draft.source(path))
        return self._codes[path]
