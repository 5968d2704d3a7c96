"""What a kind's `propose` is given, and what it hands back to be verified."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torchsan.findings.finding import Finding, Role
from torchsan.fix.comparison import Extent
from torchsan.fix.draft import Draft
from torchsan.fix.trial.record import RunRecord
from torchsan.source.location import Location
from torchsan.source.ownership import is_user_code
from torchsan.source.paths import is_pseudo
from torchsan.syntax.code import Change, Code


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


@dataclass(frozen=True)
class Choice:
    """Stands in place of a plan where only the author knows the cure. The finding's help lists the options."""

    question: str


class FixContext:
    """A finding, with the run that gave it and the source that ran."""

    def __init__(self, finding: Finding, draft: Draft, run: RunRecord) -> None:
        self.finding, self.run, self._draft = finding, run, draft
        self._codes: dict[str, Code] = {}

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
