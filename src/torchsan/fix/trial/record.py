"""What a trial is asked to do, and the record that it leaves. A trial is one contained run of the program."""

from __future__ import annotations

import os
import pickle
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from torchsan.findings.finding import Finding
from torchsan.fix.contain.base import PathMap
from torchsan.runner import Target
from torchsan.source.joined_notebook import JoinedNotebook
from torchsan.source.location import Location

_SPEC_FILE = "spec.pickle"
Evidence = TypeVar("Evidence")


class Line(NamedTuple):
    """One line of a source file."""

    path: str
    """With symbolic links resolved."""
    number: int
    """In a notebook, from the top of its `JoinedNotebook`."""


class Digest(NamedTuple):
    """A few numbers that stand in for a tensor. A change to any element moves the projections by about as much."""

    shape: tuple[int, ...]
    dtype: str
    norm: float = 0.0
    projections: tuple[float, ...] = ()
    not_finite: int = 0
    tolerance: float = 0.0


class RecordedCall(NamedTuple):
    """The tensors of one call, with the call's position among all calls and among the backward passes."""

    order: int
    passes_before: int
    digests: tuple[Digest, ...]


class Gradient(NamedTuple):
    """The gradient of one leaf after one backward pass."""

    digest: Digest
    filled_at: Line | None
    """The last of the user's lines that put another tensor's values into this leaf."""


class BackwardPass(NamedTuple):
    """A backward pass that ran to its end."""

    losses: list[Digest]
    gradients: list[Gradient]


@dataclass(frozen=True)
class TrialSpec:
    """All that the process of a trial needs to know. It is pickled for a process that is not forked."""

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
    """The lines that the edit under test has written."""
    out_of_place_call: tuple[Line, str] | None = None
    """The line and the name of a call that the edit has made out of place. Readers of its input are looked for."""
    probe_settings: Hashable = None
    """What a kind asks of its own probes in this run. They know it by its type."""

    def save(self) -> None:
        Path(self.folder, _SPEC_FILE).write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: str) -> TrialSpec:
        return cast(TrialSpec, pickle.loads(Path(folder, _SPEC_FILE).read_bytes()))

    def in_joined_notebook(self, location: Location) -> Location:
        """The kernel counts lines in each cell, but the cells are edited as one text. Other locations are kept."""
        notebook = self.notebook
        if notebook and location.cell is not None and self.paths.real(os.path.realpath(location.path)) == notebook.path:
            return notebook.in_text(replace(location, path=notebook.path))
        return location


@dataclass
class RunRecord:
    """How one run of the program ended, what was found in it, and what it computed."""

    status: int = 0
    error: str | None = None
    """Why the run failed, in one line."""
    was_stopped: bool = False
    """Whether it was ended at the limit of steps."""
    is_explained: bool = False
    """Whether a finding accounts for the error."""
    traceback: str = ""
    findings: list[Finding] = field(default_factory=list)
    hints: list[Finding] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)
    unwatched: set[str] = field(default_factory=set)
    """The kinds whose checks a fault has stopped."""
    is_recorded: bool = True
    """False if a fault has stopped the recording."""
    loaded: dict[str, bytes] = field(default_factory=dict)
    """A hash of each of the user's files, as it ran."""
    start_error: str | None = None
    """Why the program could not be started at all."""
    needs_fresh_process: bool = False
    """Whether the program set environment variables for a torch that the fork had imported already."""
    used_compiler: bool = False
    imported_torch: bool = False
    called_torch: bool = False
    """Whether any watched process made a call into PyTorch."""
    denied: list[str] | None = None
    """If it seems to have failed for a write that was denied, the paths that this may have been to."""
    worth_copying: list[str] = field(default_factory=list)
    """Those of them that a copy in scratch could make writable."""

    passes: list[BackwardPass] = field(default_factory=list)
    values: dict[tuple[Line, str], list[RecordedCall]] = field(default_factory=dict)
    output: list[str] = field(default_factory=list)
    split_shapes: list[list[tuple[int, ...]]] = field(default_factory=list)
    """The shapes that the first splits gave."""

    built_at: dict[str, Location] = field(default_factory=dict)
    """Where the user made each in-place module, by its description in findings."""
    refused_writes: dict[Line, str] = field(default_factory=dict)
    """For each line whose write PyTorch refused, the name of the operation."""

    saw_out_of_place_call: bool = False
    stale_read_at: Line | None = None
    """The first line that read a tensor which that call no longer writes to."""
    has_lossy_conversion: bool = False
    """Whether an edited line's conversion to integers or a mask changed a value."""
    copies_a_leaf: bool = False
    """Whether an edited line cloned a leaf that requires grad."""
    _evidence: dict[type, Any] = field(default_factory=dict)

    def evidence(self, record_type: type[Evidence]) -> Evidence:
        """This run's one instance of a kind's own dataclass. The kind's probe fills it in, and its edits read it."""
        return cast(Evidence, self._evidence.setdefault(record_type, record_type()))
