"""What is known of one value while a loop is studied, and the table that keeps it for each tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor

from torchsan.checks.cuts.losses import CutPlace
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.tensor_refs import TensorRef

_MOST_CUTS = 64


class Mark(NamedTuple):
    """Where a value came from. It is never changed, so values share it. Sets of leaves are bits of a `LeafIndex`."""

    cuts: Mapping[CutPlace, int] = MappingProxyType({})
    """Each cut that it came through, with the leaves behind that."""
    acting: frozenset[CutPlace] = frozenset()
    """Those of the cuts whose values have an effect on its gradient."""
    hidden: int = 0
    """The leaves that a custom Function's forward has read. A reentrant checkpoint's graph does not show them."""
    hidden_at: CallSite | None = None
    terms: tuple[Summand, ...] = ()
    """Only a scalar has them."""

    @property
    def last_cut(self) -> CutPlace:
        return list(self.cuts)[-1]

    def is_empty(self) -> bool:
        return not (self.cuts or self.hidden or self.terms)

    def through(self, place: CutPlace, leaves: int) -> Mark:
        """The same value after one more cut."""
        return Mark({**self.cuts, place: self.cuts.get(place, 0) | leaves})

    def acting_on_gradient(self) -> Mark:
        return self if len(self.acting) == len(self.cuts) else self._replace(acting=frozenset(self.cuts))


class Summand(NamedTuple):
    """One term of a scalar."""

    site: CallSite
    leaves: int
    mark: Mark
    number: float | None = None
    """For a Python number whose origin is not known, its value."""
    stack: tuple[Instruction, ...] = ()


UNMARKED = Mark()


def joined(marks: Iterable[Mark]) -> Mark:
    """That of a value which was computed from all of these. It has no terms."""
    cuts, acting, hidden, hidden_at, _ = UNMARKED
    for each in marks:
        if not cuts:
            cuts = each.cuts
        elif each.cuts and each.cuts is not cuts:
            cuts = {**cuts, **{place: bits | cuts.get(place, 0) for place, bits in each.cuts.items()}}
        acting = acting | each.acting if acting and each.acting else acting or each.acting
        hidden, hidden_at = hidden | each.hidden, each.hidden_at or hidden_at
    if len(cuts) > _MOST_CUTS:
        cuts = dict(islice(cuts.items(), _MOST_CUTS))
        acting = acting.intersection(cuts)
    return Mark(cuts, acting, hidden, hidden_at) if cuts or hidden else UNMARKED


def one_for_each_line(terms: Iterable[Summand]) -> tuple[Summand, ...]:
    """The terms that a loop has added from one line, as one."""
    merged: dict[tuple[Instruction, tuple[Instruction, ...]], Summand] = {}
    for term in terms:
        key = term.site.instruction, term.stack
        first = merged.get(key, term)
        merged[key] = first._replace(leaves=first.leaves | term.leaves, mark=joined((first.mark, term.mark)))
    return tuple(merged.values())


class MarkTable:
    """The marks of live tensors. A storage cannot hold them, since `x.detach()` shares that of `x`."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Mark, TensorRef[Tensor]]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def of(self, tensor: Tensor) -> Mark:
        entry = self._entries.get(id(tensor))
        return entry[0] if entry else UNMARKED

    def set(self, tensor: Tensor, mark: Mark) -> None:
        key = id(tensor)
        if mark.is_empty():
            self._entries.pop(key, None)
        else:
            forget: Any = partial(self._entries.pop, key)  # it is given the reference, which serves as the default
            self._entries[key] = mark, TensorRef(tensor, forget)

    def clear(self) -> None:
        self._entries.clear()
