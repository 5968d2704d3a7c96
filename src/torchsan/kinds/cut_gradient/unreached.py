"""Finds the parameters of a stepping optimizer that feed its loss only through a cut."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from torch import Tensor

from torchsan.checks.base import related
from torchsan.checks.cuts import Cut, CutPlace, Loss
from torchsan.checks.cuts.losses import NO_GRAD, SAMPLE
from torchsan.checks.loaded_parameters import LoadedParameters
from torchsan.checks.parameter_names import ParameterNames, ParameterPlace
from torchsan.kinds.cut_gradient.blame import Verdict, is_users, likeliest, quoted, rank_of
from torchsan.kinds.cut_gradient.passes import Snapshot
from torchsan.syntax.nodes import FUNCTIONS, ancestors
from torchsan.syntax.running import node_of
from torchsan.trace.events import Step
from torchsan.trace.sites import CallSite
from torchsan.trace.tensor_refs import TensorRef

LEAST_STEPS = 2
MOST_STEPS = 1000
"""A parameter may get its first gradient after a warm-up. It is reported after so many steps, or at the end."""
_COMPARISONS = ("sub", "subtract", "rsub", "cosine_similarity", "pairwise_distance", "dist", "kl_div", "cross_entropy")


@dataclass(eq=False)
class _Suspect:
    """A parameter that has had no gradient at any step so far."""

    parameter: TensorRef[Tensor]
    snapshot: Snapshot
    cuts: list[Cut]
    backward: CallSite
    is_whole_optimizer: bool
    """Whether the step had no gradient at all."""
    steps: int = 0
    name: ParameterPlace | None = None
    stepped_by: tuple[str, CallSite] | None = None


class Unreached:
    """Keeps the suspects until a gradient or a write clears them. With none, a step costs nothing."""

    def __init__(self, names: ParameterNames, loaded: LoadedParameters) -> None:
        self._names, self._loaded = names, loaded
        self._suspects: list[_Suspect] = []
        self._seen: dict[int, TensorRef[Tensor]] = {}
        """The parameters that are suspects, or are known to be none."""

    def study(self, step: Step, losses: list[Loss]) -> None:
        """`losses` are those that the step is there for, the latest last."""
        self._seen = {key: each for key, each in self._seen.items() if each() is not None}
        self._seen |= {id(each): TensorRef(each) for each in step.updated}
        idle = [each for each in step.idle if id(each) not in self._seen and each.requires_grad]
        for loss in reversed(losses if idle else ()):
            cuts = [cut for cut in loss.cuts if cut.leaves.among(idle) - loss.leaves]
            cuts = [cut for cut in cuts if is_users(cut.place) or not step.updated]
            for parameter in idle if cuts else ():
                own = [cut for cut in cuts if parameter in cut.leaves]
                if own and id(parameter) not in self._seen and parameter not in loss.leaves:
                    self._suspect(parameter, own, loss, is_whole_optimizer=not step.updated)

    def _suspect(self, parameter: Tensor, cuts: list[Cut], loss: Loss, *, is_whole_optimizer: bool) -> None:
        self._seen[id(parameter)] = reference = TensorRef(parameter)
        # A cut is the usual way to freeze a loaded network, but nobody freezes one by drawing from its output.
        if is_whole_optimizer or any(cut.place.has_rsample for cut in cuts) or not self._loaded.is_loaded(parameter):
            self._suspects.append(_Suspect(reference, Snapshot(parameter), cuts, loss.site, is_whole_optimizer))

    def after_step(self, step: Step) -> bool:
        """Says whether a suspect has waited long enough."""
        if not self._suspects:
            return False
        self._suspects = [each for each in self._suspects if not _is_cleared(each)]
        idle = set(map(id, step.idle))
        counted = [each for each in self._suspects if id(each.parameter()) in idle]
        for each in counted:
            each.steps += 1
        if new := {
            each: leaf for each in counted if each.steps == LEAST_STEPS and (leaf := each.parameter.get()) is not None
        }:
            stepped_by = self._names.of_optimizer(step.instance), step.site
            for each, name in zip(new, self._names.places(new.values()), strict=True):
                each.name, each.stepped_by = name, stepped_by
        return any(each.steps >= MOST_STEPS for each in counted)

    def verdicts(self) -> Iterator[Verdict]:
        """One for each cut. Its suspects are then forgotten."""
        ripe = [each for each in self._suspects if each.name and not _is_cleared(each)]
        self._suspects = [each for each in self._suspects if not each.name]
        while ripe:
            behind: dict[CutPlace, list[_Suspect]] = defaultdict(list)
            for suspect in ripe:
                for cut in suspect.cuts:
                    behind[cut.place].append(suspect)
            most = max(len(behind[place]) for place in likeliest(behind))
            places = likeliest(place for place in behind if len(behind[place]) == most)
            lines = {each.location for each in places if behind[each] == behind[places[0]]}
            group = [each for each in ripe if any(cut.place.location in lines for cut in each.cuts)]
            ripe = [each for each in ripe if each not in group]
            yield _verdict([each for each in places if each.location in lines], group)


def _is_cleared(suspect: _Suspect) -> bool:
    parameter = suspect.parameter.get()
    if parameter is None:
        return suspect.name is None
    return parameter.grad is not None or suspect.snapshot.differs_from(parameter)


def _verdict(places: list[CutPlace], group: list[_Suspect]) -> Verdict:
    first, names = group[0], [each.name for each in group if each.name]
    assert first.stepped_by is not None
    optimizer, step = first.stepped_by
    also = related("needed", "this backward gets only the values", first.backward)
    also += related("read", f"`{optimizer}` skips them here", step)
    label = f"{quoted(names)} got no gradient in {first.steps} steps of `{optimizer}`"
    if_meant = "or, if they are meant to stay as they are, say so with `requires_grad_(False)`"
    is_hint = not first.is_whole_optimizer and _may_be_meant(places[0], group)
    return Verdict("no_gradient", places, names, optimizer, label, also, if_meant, is_hint)


def _may_be_meant(place: CutPlace, group: list[_Suspect]) -> bool:
    """As for random features, a fixed random target, hashing, or a phase of training that an `if` selects."""
    if place.operation == NO_GRAD or not rank_of(place) or _is_conditional(place):
        return True
    cut = next(cut for each in group for cut in each.cuts if cut.place is place)
    is_target = all(name.strip("_") in _COMPARISONS or name.endswith("_loss") for name in place.met_by)
    return place.operation != SAMPLE and bool(place.met_by) and is_target and cut.leaves.bits.bit_count() <= len(group)


def _is_conditional(place: CutPlace) -> bool:
    node = node_of(place.site)
    around = takewhile(
        lambda each: not isinstance(each, (*FUNCTIONS, ast.For, ast.While)), ancestors(node) if node else ()
    )
    return any(isinstance(each, ast.If | ast.IfExp) for each in around)
