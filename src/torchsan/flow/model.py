"""The answer to "does this loss train that module?", as plain data. Modules and optimizers are referred to by name."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Literal

from torchsan.flow import FLOW_FORMATS
from torchsan.source.location import Location

Status = Literal["trained", "frozen", "unreached", "never-stepped", "undecided"]
Fate = Literal[
    "stepped", "by-hand", "cleared", "read", "skipped", "unused", "waiting", "returned", "excluded", "failed"
]


@dataclass(frozen=True, slots=True)
class ParameterGroup:
    """A module, or those of its parts that every backward call and every optimizer treats alike."""

    name: str
    """No other group of the flow has it. Such as `critic`, or `model.h[0-5]`."""
    class_name: str | None
    """That of the module, if the group is a whole one."""
    parts: tuple[str, ...]
    """What it is made of, with repeated blocks folded."""
    parameters: tuple[str, ...]
    elements: int
    optimizers: tuple[str, ...]
    """Those that hold its parameters."""
    status: Status


@dataclass(frozen=True, slots=True)
class OptimizerSteps:
    """An optimizer, and how many steps it made while it was watched."""

    name: str
    class_name: str
    steps: int


@dataclass(frozen=True, slots=True)
class CutPath:
    """A line at which a term's values lost their gradient, with the modules that they had come from."""

    operation: str
    location: Location
    modules: tuple[str, ...]
    """The term may reach one of them by another path."""


@dataclass(frozen=True, slots=True)
class LossTerm:
    """One addend of a loss."""

    text: str
    location: Location
    count: int
    """In how many of its backward's calls it took part."""
    reaches: tuple[str, ...]
    cuts: tuple[CutPath, ...]


@dataclass(frozen=True, slots=True)
class Gradient:
    """What became of the gradient that one backward call sent to one module."""

    module: str
    fate: Fate
    optimizers: tuple[str, ...] = ()
    """Those that stepped on it."""
    used: int = 0
    """How many times it was followed to a step."""
    cleared: int = 0
    """How many times it was cleared before any step."""
    cleared_at: Location | None = None


@dataclass(frozen=True, slots=True)
class BackwardCall:
    """A call of `backward` or `autograd.grad` with one loss, and all its repeats."""

    text: str
    location: Location
    callers: tuple[Location, ...]
    """The lines of the user's code that led to it, innermost first."""
    count: int
    terms: tuple[LossTerm, ...]
    gradients: tuple[Gradient, ...]
    error: str | None = None
    """The first line of what it raised."""

    def gradient_of(self, module: str) -> Gradient | None:
        return next((each for each in self.gradients if each.module == module), None)


@dataclass(frozen=True, repr=False)
class Flow:
    """Where the gradients of a program went.

        with torchsan.watch() as report:
            train()
        print(report.flow)

    It prints as a table, and a notebook shows it as a diagram.
    """

    backwards: tuple[BackwardCall, ...] = ()
    modules: tuple[ParameterGroup, ...] = ()
    optimizers: tuple[OptimizerSteps, ...] = ()
    ending: str = ""
    """How the watching ended, such as `the program raised ValueError`."""
    uncovered: tuple[str, ...] = ()
    """One sentence for each thing that was not watched."""
    faults: tuple[str, ...] = ()
    """The tracebacks of faults in torchsan itself."""

    def module(self, name: str) -> ParameterGroup:
        """The group that a term, a cut or a gradient names."""
        return {each.name: each for each in self.modules}[name]

    def render(self, format: str = "text") -> str:
        """What `torchsan flow --format FORMAT` writes."""
        if format not in FLOW_FORMATS:
            raise ValueError(f"format must be one of {', '.join(FLOW_FORMATS)}, not {format!r}")
        text: str = import_module(f"torchsan.flow.{format}").render(self)
        return text

    @staticmethod
    def from_json(text: str) -> Flow:
        """Load what `render("json")` gave."""
        flow: Flow = import_module("torchsan.flow.json").load(text)
        return flow

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        text: str = import_module("torchsan.flow.html").render_fragment(self)
        return text
