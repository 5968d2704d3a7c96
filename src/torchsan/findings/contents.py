"""The data of a report, which the output formats read."""

from dataclasses import dataclass, field

from torchsan.findings.finding import Finding
from torchsan.findings.sample import Sample
from torchsan.findings.settings import Settings
from torchsan.source.location import Location


@dataclass(eq=False)
class ReportContents:
    """What one run or one check has found, and what it could not look at. `Report` fills it in."""

    settings: Settings
    findings: list[Finding] = field(default_factory=list)
    hints: list[Finding] = field(default_factory=list)
    """What is probably a bug, though a correct program might do the same. None is in `findings`."""
    faults: list[str] = field(default_factory=list)
    """The tracebacks of faults in torchsan itself."""
    problems: list[str] = field(default_factory=list)
    """One line for each file that could not be checked."""
    uncovered: list[str] = field(default_factory=list)
    """One sentence for each thing that was not watched."""
    protected: list[tuple[Location, int, int]] | None = None
    """After `run --protect`: each line whose writes were journalled, how many writes, and how many bytes."""
    sample: Sample | None = None
    """After `run --sample`: how much was watched."""

    @property
    def findings_and_hints(self) -> list[Finding]:
        return [*self.findings, *self.hints]

    @property
    def failures(self) -> list[Finding]:
        """What fails a run or a test: the findings, and under the setting `strict` the hints too."""
        return self.findings_and_hints if self.settings.strict else list(self.findings)

    @property
    def is_empty(self) -> bool:
        caveats = self.faults or self.problems or self.uncovered or self.sample
        return not (self.findings or self.hints or self.protected or caveats)
