"""What a run is asked to do, and what it leaves behind."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from torchsan.findings.finding import Finding
from torchsan.fix.contain.base import PathMap
from torchsan.runner import Target
from torchsan.source.joined_notebook import JoinedNotebook
from torchsan.source.location import Location

Evidence = TypeVar("Evidence")


class Line(NamedTuple):
    path: str
    """With symbolic links resolved."""
    number: int
    """In a notebook, from the top of its `JoinedNotebook`."""


class Digest(NamedTuple):
    """Stands in for a tensor. A change to any element moves the projections by about as much."""

    shape: tuple[int, ...]
    dtype: str
    norm: float = 0.0
    projections: tuple[float, ...] = ()
    not_finite: int = 0
    tolerance: float = 0.0


class Value(NamedTuple):
    """What one call gave."""

    order: int
    passes_before: int
    digests: tuple[Digest, ...]


class Gradient(NamedTuple):
    digest: Digest
    filled_at: Line | None
    """The last of the user's lines that put another tensor's values into this leaf."""


class BackwardPass(NamedTuple):
    """A backward pass that ran to its end."""

    losses: list[Digest]
    gradients: list[Gradient]


@dataclass(frozen=True)
class TrialSpec:
    target: Target
    start: str
    """The working directory. It and the target are named as the run sees them; all else has real paths."""
    moved_folders: dict[str, str]
    """What stands in for each entry of `sys.path`."""
    paths: PathMap
    folder: str
    """Where the run leaves its results."""
    bytecode: str
    """A folder for compiled modules, which all runs share."""
    sources: dict[str, bytes]
    """What to run in place of these files."""
    python_may_write: list[str] | None = None
    notebook: JoinedNotebook | None = None
    """The cells to run, if the target is a notebook."""
    steps: int | None = None
    protect: bool = False
    edited: frozenset[Line] = frozenset()
    displaced: tuple[Line, str] | None = None
    """A line and an operation that now makes a new tensor: look out for readers of the old one."""

    def in_joined_notebook(self, location: Location) -> Location:
        """The kernel counts lines in each cell, but the cells are edited as one text. Other locations are kept."""
        notebook = self.notebook
        if notebook and location.cell is not None and self.paths.real(os.path.realpath(location.path)) == notebook.path:
            return notebook.in_text(replace(location, path=notebook.path))
        return location


@dataclass
class RunRecord:
    status: int = 0
    error: str | None = None
    """The last words of a run that failed."""
    is_explained: bool = False
    """Whether a finding accounts for the error."""
    traceback: str = ""
    findings: list[Finding] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)
    unwatched: set[str] = field(default_factory=set)
    """The kinds whose checks a fault has stopped."""
    is_recorded: bool = True
    """False if a fault has stopped the recording."""
    loaded: dict[str, bytes] = field(default_factory=dict)
    """A hash of each of the user's files, as it ran."""
    wrong_call: str | None = None
    needs_fresh_process: bool = False
    used_compiler: bool = False
    imported_torch: bool = False
    called_torch: bool = False
    """Whether any watched process made a call into PyTorch."""
    denied: list[str] | None = None
    """If it seems to have failed for a write that was denied, the paths that this may have been to."""
    worth_copying: list[str] = field(default_factory=list)
    """Those of them that it would reach in scratch. A path that leads past a scratch copy stays denied."""

    passes: list[BackwardPass] = field(default_factory=list)
    values: dict[tuple[Line, str], list[Value]] = field(default_factory=dict)
    output: list[str] = field(default_factory=list)
    pieces: list[list[tuple[int, ...]]] = field(default_factory=list)
    """The shapes that the first splits gave."""

    built_at: dict[str, Location] = field(default_factory=dict)
    """Where the user made each in-place module, by its description in findings."""
    refused_writes: dict[Line, str] = field(default_factory=dict)
    """For each line whose write PyTorch refused, the name of the operation."""

    saw_displaced: bool = False
    missed_by: Line | None = None
    """The first line that read a tensor which the displaced write no longer reaches."""
    is_lossy: bool = False
    """Whether an edited line's conversion to integers or a mask changed a value."""
    copies_a_leaf: bool = False
    """Whether an edited line cloned a leaf that requires grad."""
    _evidence: dict[type, Any] = field(default_factory=dict)

    def evidence(self, record_type: type[Evidence]) -> Evidence:
        """This run's one instance of a kind's own dataclass. The kind's probe fills it in, and its edits read it."""
        return self._evidence.setdefault(record_type, record_type())  # type: ignore[no-any-return]
