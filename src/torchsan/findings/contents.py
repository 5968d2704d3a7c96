"""The data of a report, which the output formats read."""

from dataclasses import dataclass, field

from torchsan.findings.finding import Finding
from torchsan.source.location import Location


@dataclass(eq=False)
class ReportContents:
    """What one run or one check has found, and what it could not look at. `Report` fills it in."""

    findings: list[Finding] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """The tracebacks of faults in torchsan itself."""
    problems: list[str] = field(default_factory=list)
    """One line for each file that could not be checked."""
    uncovered: list[str] = field(default_factory=list)
    """One sentence for each thing that was not watched."""
    protected: list[tuple[Location, int, int]] | None = None
    """After `run --protect`: each line whose writes were journalled, how many writes, and how many bytes."""

    @property
    def is_empty(self) -> bool:
        return not (self.findings or self.faults or self.problems or self.uncovered or self.protected)
