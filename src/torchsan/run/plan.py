"""What the main process of a run decides, and passes to the others."""

from dataclasses import dataclass

from torchsan.findings.settings import Settings
from torchsan.flow.enough import Enough
from torchsan.run.console import Stream
from torchsan.run.spool import Spool
from torchsan.source import cells, ownership, paths


@dataclass(frozen=True, slots=True)
class Plan:
    """What all processes of a run have in common."""

    settings: Settings
    protect: bool
    fail_fast: bool
    steps: int | None
    main_pid: int
    workers: Spool
    """The run's folder, where workers leave their reports."""
    shown: Spool
    """Where the first process to meet a finding claims it."""
    only_multiprocessing: bool = False
    """Whether to leave unwatched the Pythons that are started in any other way."""
    flow: Enough | None = None
    """Under `torchsan flow`, how much of the program to watch."""
    sample: float | None = None
    """Under `--sample`, the share of the time to watch."""

    @property
    def can_stop(self) -> bool:
        return self.fail_fast or self.steps is not None


@dataclass(frozen=True, slots=True)
class WorkerSetup:
    """What the main process leaves in the run's folder for each new Python."""

    plan: Plan
    stderr: Stream
    start: str
    claimed: list[str]
    notebook: str | None

    def apply(self) -> None:
        """Name files, and decide which code is the user's, as the main process does."""
        paths.START, cells.notebook = self.start, cells.notebook or self.notebook
        for path in self.claimed:
            ownership.claim(path)
