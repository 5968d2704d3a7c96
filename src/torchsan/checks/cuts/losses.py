"""What `Cuts` tells of a backward pass. None of it keeps a tensor or a graph alive."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from torchsan.checks.base import location_of
from torchsan.checks.cuts.leaves import Leaves
from torchsan.source.location import Location
from torchsan.syntax.code import code_of
from torchsan.syntax.grad_mode import switch_around
from torchsan.syntax.running import node_of
from torchsan.trace.sites import CallSite, Instruction

NO_GRAD, SAMPLE, FUNCTION = "no_grad", "sample", "Function"
EXPLICIT = frozenset({"detach", "data", "item", "float", "tolist", "numpy", "array"})
"""The operations that exist to take values without their graph."""


@dataclass(eq=False)
class CutPlace:
    """A call that takes values without their graph. There is one for each way of getting to its line."""

    site: CallSite
    operation: str
    """The call's name, such as "detach", "data", "item" or "argmax". Or `NO_GRAD`, for inference mode too; `SAMPLE`,
    for a distribution's; or `FUNCTION`, for the result of a custom Function or a checkpoint that has no graph."""
    stack: tuple[Instruction, ...]
    """Where the user's functions were, innermost first."""
    rewrapped_at: CallSite | None = None
    """Where they have become a new tensor or a new leaf, which would cut the graph by itself."""
    is_exported: bool = False
    """Whether they have gone on to NumPy."""
    takes_leaves: bool = False
    """Whether it has taken a leaf itself, as `parameter.data` does. This and the next two are for `EXPLICIT` cuts."""
    is_graph_used: bool = False
    """Whether a backward pass has reached, in another way, a tensor that it took."""
    term_lines: set[Hashable] = field(default_factory=set)
    """The `site` and `stack` of each term of the scalars that it took."""
    loops: set[Hashable] = field(default_factory=set)
    """The `Loss.loop` of each loss that its values have gone into."""
    has_rsample: bool = False
    """For `SAMPLE`, whether the distribution can also be drawn from with a gradient."""

    @cached_property
    def switch(self) -> ast.expr | None:
        """The `torch.no_grad()` or the like that made this a cut, if the user's source shows it."""
        nodes = map(node_of, self.stack if self.operation == NO_GRAD else ())
        return next(filter(None, map(switch_around, filter(None, nodes))), None)

    @cached_property
    def location(self) -> Location:
        """What to show: that switch, or else the call. It reads the source."""
        return code_of(self.switch).location(self.switch) if self.switch else location_of(self.site)


class Cut(NamedTuple):
    """A value has come through this place, and would otherwise have passed a gradient to these leaves."""

    place: CutPlace
    leaves: Leaves
    is_only_added: bool
    """Whether it is a constant summand, and so has no effect on any gradient. A target or a weight has one."""


class Term(NamedTuple):
    """One summand of a loss, without its constant factors."""

    site: CallSite
    """The call that computed it."""
    leaves: Leaves
    """Those that its graph reaches. A constant has none."""
    cuts: tuple[Cut, ...]
    stack: tuple[Instruction, ...] = ()
    """Where the user's functions were at that call, innermost first, if it was seen."""


class Loss(NamedTuple):
    """What one backward pass starts from, split at each `+` and `-` of scalars."""

    site: CallSite
    """The backward call."""
    loop: Hashable
    """Equal for the passes that the same lines have led to."""
    terms: tuple[Term, ...]
    """There is at least one."""
    stack: tuple[Instruction, ...] = ()
    """Where the user's functions were at the backward call, innermost first."""

    @property
    def leaves(self) -> Leaves:
        return reduce(or_, (term.leaves for term in self.terms))

    @property
    def cuts(self) -> list[Cut]:
        """Those of all terms, each place once."""
        merged: dict[CutPlace, Cut] = {}
        for cut in (cut for term in self.terms for cut in term.cuts):
            other = merged.get(cut.place, cut)
            merged[cut.place] = Cut(cut.place, cut.leaves | other.leaves, cut.is_only_added and other.is_only_added)
        return list(merged.values())
