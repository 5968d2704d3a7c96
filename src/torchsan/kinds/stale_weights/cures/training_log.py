"""What the probes record of a program's backward passes and steps, and which loss belongs to which optimizer."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from torchsan.fix.trial.record import Digest
from torchsan.source.location import Location

Stack = tuple[Location, ...]
"""Where each of the user's running functions is, outermost first."""
Weights = frozenset[int]
"""Leaves of the graph, by their numbers in one run."""


@dataclass(frozen=True)
class Recording:
    """What one run asks of the probes. Without it they do nothing."""

    holds_weights: bool = False
    """Steps change nothing. The order of steps and forward passes then has no effect on any gradient."""
    repeats_forward: bool = False
    """A forward pass gives the same result each time: it finds the same buffers, and draws the same random numbers."""
    keeps_graphs: bool = False
    """Each backward call runs as with `retain_graph=True`."""
    withheld: tuple[tuple[int, Weights], ...] = ()
    """Passes, by their positions, and the weights to whose gradients they must add nothing."""


class Spelling(NamedTuple):
    """An expression for something that has weights, which was valid in one function at one backward call."""

    text: str
    holder: Literal["module", "tensor", "optimizer"]
    weights: Weights
    """Those that require grad."""
    has_frozen: bool


@dataclass
class Pass:
    """One backward pass that added to some `.grad`."""

    stack: Stack
    losses: list[Digest]
    reached: Weights
    stale_steps: list[int]
    """The positions of the steps that updated weights after this graph had used them."""
    filled: Weights = frozenset()
    forward: frozenset[Stack] = frozenset()
    """The calls that made its graph."""
    stale_forward: frozenset[Stack] = frozenset()
    """Those that ran before such a step, and whose results depend on the weights that it updated."""
    is_carried: bool = False
    """Whether one of these ran after the step too, as a recurrent cell does."""
    spellings: list[list[Spelling]] = field(default_factory=list)
    """For each function of the stack. Only the first few passes of each stack have them."""


@dataclass
class Step:
    """One step of an optimizer, as it began."""

    stack: Stack
    optimizer: int
    """Optimizers are numbered in the order of their first steps, which no cure changes."""
    passes_before: int
    sources: dict[int, Weights]
    """The passes whose gradients it steps on, and the weights for which it does."""
    gradients: list[Digest | None] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    writes_before: int = 0
    """How often other code has written to weights so far, as in clipping them or in updating a target network."""
    random_state: int = 0
    buffers: dict[str, list[Digest]] = field(default_factory=dict)
    """By the class of their module."""


@dataclass
class TrainingLog:
    """The backward passes and steps of one run. Its properties are for a run that has ended."""

    passes: list[Pass] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    weights: list[Weights] = field(default_factory=list)
    """Those of each optimizer."""
    writers: set[Stack] = field(default_factory=set)
    """The calls outside optimizers that write to weights."""
    readers: dict[Stack, set[int]] = field(default_factory=dict)
    """The calls outside optimizers that read weights, with those."""
    read_gradients: set[int] = field(default_factory=set)
    """The leaves whose `.grad` the user's code reads."""

    @cached_property
    def owners(self) -> list[frozenset[int]]:
        """For each pass, the optimizers whose own loss it is.

        Those are the first that step on its gradient, with no other pass between their steps. Under gradient
        accumulation another's step may come first, so a pass that no step follows at once goes by those of its call
        that one does follow.
        """
        users: defaultdict[int, list[Step]] = defaultdict(list)
        for step in self.steps:
            for at in step.sources:
                if not users[at] or users[at][0].passes_before == step.passes_before:
                    users[at].append(step)
        first = [frozenset(step.optimizer for step in users[at]) for at in range(len(self.passes))]
        direct = {at for at, steps in users.items() if steps and steps[0].passes_before == at + 1}
        by_call: defaultdict[Stack, set[frozenset[int]]] = defaultdict(set)
        for at in direct:
            by_call[self.passes[at].stack].add(first[at])
        usual = {stack: next(iter(found)) for stack, found in by_call.items() if len(found) == 1}
        for at, each in enumerate(self.passes):
            if at not in direct and self.weights_of(usual.get(each.stack, frozenset())) & each.filled:
                first[at] = usual[each.stack]
        return first

    def weights_of(self, optimizers: frozenset[int]) -> Weights:
        return frozenset().union(*(self.weights[each] for each in optimizers))

    def steppers(self, later: Pass) -> frozenset[int]:
        """The optimizers whose steps have made this pass stale."""
        return frozenset(self.steps[at].optimizer for at in later.stale_steps)

    def borrowed(self, among: frozenset[int]) -> list[tuple[Step, int, Weights]]:
        """Where one of these optimizers steps on the loss of another: its step, that pass, and the weights."""
        return [
            (step, at, foreign)
            for step in self.steps
            for at, weights in step.sources.items()
            if step.optimizer in among and self.owners[at] & among
            if (foreign := weights - self.weights_of(self.owners[at]))
        ]
