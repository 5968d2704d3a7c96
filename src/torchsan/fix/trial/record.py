"""What a run is asked to do, and what it leaves behind."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from torchsan.findings.finding import Finding
from torchsan.fix.contain.base import PathMap
from torchsan.runner import Target
from torchsan.source.joined_notebook import JoinedNotebook
from torchsan.source.location import Location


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


class Pass(NamedTuple):
    """A backward pass that ran to its end."""

    losses: list[Digest]
    gradients: list[Gradient]


class Refusal(NamedTuple):
    """A write that PyTorch refused."""

    operation: str
    has_graph: bool
    """Whether the values to be written depend on a trainable tensor other than the target."""
    in_module: bool
    after_backward: bool


@dataclass(frozen=True)
class Job:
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


@dataclass
class Run:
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

    passes: list[Pass] = field(default_factory=list)
    values: dict[tuple[Line, str], list[Value]] = field(default_factory=dict)
    output: list[str] = field(default_factory=list)
    pieces: list[list[tuple[int, ...]]] = field(default_factory=list)
    """The shapes that the first splits gave."""

    built_at: dict[str, Location] = field(default_factory=dict)
    """Where the user made each in-place module, by its description in findings."""
    expanded_at: dict[Line, Location] = field(default_factory=dict)
    """For a line that writes to an expanded tensor, where it was expanded."""
    refusals: dict[Line, Refusal] = field(default_factory=dict)

    saw_displaced: bool = False
    missed_by: Line | None = None
    """The first line that read a tensor which the displaced write no longer reaches."""
    is_lossy: bool = False
    """Whether an edited line's conversion to integers or a mask changed a value."""
    steps_after_detaching: bool = False
    steps_detached_weights: bool = False
    """Whether an optimizer stepped on the backward after an edited line's `detach`, and held a weight behind it."""
    copies_a_leaf: bool = False
    """Whether an edited line cloned a leaf that requires grad."""
