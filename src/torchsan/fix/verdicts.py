"""What `fix` decides about a finding."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torchsan.findings.finding import Finding
from torchsan.fix.comparison import Trial
from torchsan.fix.draft import Draft


@dataclass
class ProvedEdit:
    """An edit that removes one finding, and has passed every test."""

    finding: Finding
    summary: str
    before: Draft
    after: Trial
    checked: list[str]
    """The evidence, in sentences for the user."""
    is_complete: bool
    """Whether the evidence comes from a run that no other finding cut short."""
    needs_whole_run: bool
    """Whether the verdict could change once the program runs to its end."""
    notes: list[str] = field(default_factory=list)
    """What else the edit changes."""


class Offer(NamedTuple):
    """A cure that the author can name with `--choose`: its proved edit, or why it has none."""

    name: str
    meaning: str
    outcome: ProvedEdit | str


@dataclass
class Unfixed:
    """A finding for which `fix` makes no edit, and why."""

    finding: Finding
    draft: Draft
    reason: str
    options: list[tuple[str, Draft]] = field(default_factory=list)
    """Edits between which the author must choose."""
    tried: list[str] = field(default_factory=list)
    """Each edit that was rejected, with the reason."""
    offers: list[Offer] = field(default_factory=list)
