"""Finds the parameters of a stepping optimizer that feed its loss only through a cut."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import related
from torchsan.checks.cuts import Cut, CutPlace, Leaves, Loss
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

MOST_STEPS = 1000
"""A parameter may get its first gradient after a warm-up. It is reported after so many steps, or at the end."""
_COMPARISONS = ("sub", "subtract", "rsub", "cosine_similarity", "pairwise_distance", "dist", "kl_div", "cross_entropy")


@dataclass(eq=False)
class _Suspect:
    """A parameter that has had no gradient at any step so far."""

    parameter: TensorRef[Tensor]
    snapshot: Snapshot
    cuts: list[Cut]
    """Those through which it feeds `loss`."""
    loss: Loss
    is_step_in_vain: bool
    """Whether the step had no gradient at all, and that is not because it holds only a frozen network."""
    may_be_frozen: bool
    steps: int = 0
    name: ParameterPlace | None = None
    """It is named once it has fed a second loss, in a later step, and only then may it be reported."""
    stepped_by: tuple[str, CallSite] | None = None


class Unreached:
    """Keeps the suspects until a gradient or a write clears them. With none, a step costs nothing."""

    def __init__(self, names: ParameterNames, loaded: LoadedParameters, no_leaves: Leaves) -> None:
        self._names, self._loaded = names, loaded
        self._suspects: dict[int, _Suspect] = {}
        """By the parameter's bit."""
        self._settled = no_leaves
        """The parameters that need no further look."""

    def study(self, step: Step, losses: list[Loss]) -> None:
        """`losses` are those that the step is there for, the latest last."""
        earlier, confirmed = dict(self._suspects), {}
        for loss in losses:
            self._settled |= loss.leaves.among(step.updated)
        for loss in reversed(losses if step.idle else ()):
            cuts = [cut._replace(leaves=cut.leaves - self._settled - loss.leaves) for cut in loss.cuts]
            cuts = [cut for cut in cuts if cut.leaves.among(step.idle) and (is_users(cut.place) or not step.updated)]
            for parameter in step.idle if cuts else ():
                if own := [cut for cut in cuts if parameter in cut.leaves]:
                    bit = loss.leaves.index.bit(parameter)
                    if bit not in self._suspects:
                        self._suspect(bit, parameter, own, loss, is_whole_optimizer=not step.updated)
                    elif bit in earlier and not earlier[bit].name and earlier[bit].loss is not loss:
                        confirmed[earlier[bit]] = parameter
        if confirmed:
            stepped_by = self._names.of_optimizer(step.instance), step.site
            for suspect, name in zip(confirmed, self._names.places(confirmed.values()), strict=True):
                suspect.name, suspect.stepped_by = name, stepped_by

    def _suspect(self, bit: int, parameter: Tensor, cuts: list[Cut], loss: Loss, *, is_whole_optimizer: bool) -> None:
        # A cut is the usual way to freeze a loaded network, but nobody freezes one by drawing from its output.
        may_be_frozen = self._loaded.is_loaded(parameter) and not any(cut.place.has_rsample for cut in cuts)
        if may_be_frozen and not is_whole_optimizer:
            self._settle(bit)
        else:
            is_in_vain = is_whole_optimizer and not (
                may_be_frozen and any(isinstance(each, Parameter) for each in loss.leaves)
            )
            self._suspects[bit] = _Suspect(
                TensorRef(parameter), Snapshot(parameter), cuts, loss, is_in_vain, may_be_frozen
            )

    def _settle(self, bit: int) -> None:
        self._suspects.pop(bit, None)
        self._settled |= Leaves(self._settled.index, bit)

    def after_step(self, step: Step) -> bool:
        """Says whether a suspect has waited long enough."""
        if not self._suspects:
            return False
        idle = set(map(id, step.idle))
        for bit, suspect in list(self._suspects.items()):
            suspect.steps += id(suspect.parameter()) in idle
            if _is_cleared(suspect) or (suspect.steps >= MOST_STEPS and not suspect.name):
                self._settle(bit)
        return any(each.steps >= MOST_STEPS for each in self._suspects.values())

    def verdicts(self) -> Iterator[Verdict]:
        """One for each cut. Its suspects are then forgotten."""
        named = {bit: each for bit, each in self._suspects.items() if each.name}
        for bit in named:
            self._settle(bit)
        left = [each for each in named.values() if not _is_cleared(each)]
        while left:
            places = _cuts_before_most(left)
            locations = {each.location for each in places}
            group = [each for each in left if any(cut.place.location in locations for cut in each.cuts)]
            left = [each for each in left if each not in group]
            yield _verdict(places, group)


def _cuts_before_most(suspects: list[_Suspect]) -> list[CutPlace]:
    """The likeliest cut that explains the most suspects, and those that explain the same ones as well."""
    behind: dict[CutPlace, list[_Suspect]] = defaultdict(list)
    for suspect in suspects:
        for cut in suspect.cuts:
            behind[cut.place].append(suspect)
    places = likeliest(behind)
    most = max((behind[each] for each in places), key=len)
    return [each for each in places if behind[each] == most]


def _is_cleared(suspect: _Suspect) -> bool:
    parameter = suspect.parameter.get()
    if parameter is None:
        return suspect.name is None
    return not parameter.requires_grad or parameter.grad is not None or suspect.snapshot.differs_from(parameter)


def _verdict(places: list[CutPlace], group: list[_Suspect]) -> Verdict:
    first, names = group[0], [each.name for each in group if each.name]
    assert first.stepped_by is not None
    optimizer, step = first.stepped_by
    also = related("needed", "this backward gets only the values", first.loss.site)
    also += related("read", f"`{optimizer}` skips them here", step)
    label = f"{quoted(names)} got no gradient in {first.steps} steps of `{optimizer}`"
    if_meant = "or, if they are meant to stay as they are, say so with `requires_grad_(False)`"
    is_hint = _is_conditional(places[0]) or (not first.is_step_in_vain and _may_be_meant(places[0], group))
    return Verdict("no_gradient", places, names, optimizer, label, also, if_meant, is_hint)


def _may_be_meant(place: CutPlace, group: list[_Suspect]) -> bool:
    """As for random features, a fixed random projection or target, or hashing."""
    if place.operation == NO_GRAD or not rank_of(place) or place.rewrapped_at or group[0].may_be_frozen:
        return True
    if place.operation == "detach" and place.takes_leaves:
        return True
    cut = next(cut for each in group for cut in each.cuts if cut.place is place)
    is_target = all(name.strip("_") in _COMPARISONS or name.endswith("_loss") for name in place.met_by)
    return place.operation != SAMPLE and bool(place.met_by) and is_target and cut.leaves.bits.bit_count() <= len(group)


def _is_conditional(place: CutPlace) -> bool:
    """Whether an `if` within the loop or the function selects the cut, as for one phase of training."""
    node = node_of(place.site)
    around = takewhile(
        lambda each: not isinstance(each, (*FUNCTIONS, ast.For, ast.While)), ancestors(node) if node else ()
    )
    return any(isinstance(each, ast.If | ast.IfExp) for each in around)
