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
from torchsan.checks.parameter_histories import Origins
from torchsan.checks.parameter_names import ParameterNames, ParameterPlace
from torchsan.kinds.cut_gradient.blame import TO_NUMBER, Verdict, is_users, likeliest, quoted
from torchsan.kinds.cut_gradient.passes import Snapshot
from torchsan.syntax.nodes import FUNCTIONS, ancestors, parent_of, statement_of
from torchsan.syntax.purposes import is_in_test
from torchsan.syntax.running import node_of
from torchsan.trace.events import Step
from torchsan.trace.sites import CallSite
from torchsan.trace.tensor_refs import TensorRef

MOST_STEPS = 1000
"""A parameter may get its first gradient after a warm-up. It is reported after so many steps, or at the end."""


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

    def __init__(self, names: ParameterNames, origins: Origins, no_leaves: Leaves) -> None:
        self._names, self._origins = names, origins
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
        may_be_frozen = self._origins.may_be_pretrained(parameter) and not any(cut.place.has_rsample for cut in cuts)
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

    def forget_freed(self) -> None:
        """After steps that were not watched, only a parameter itself can show that it was never trained."""
        self._suspects = {bit: each for bit, each in self._suspects.items() if each.parameter() is not None}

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
    is_meant = _is_chosen(places[0], first.loss) or (not first.is_step_in_vain and _may_freeze(places[0], first))
    return Verdict("no_gradient", places, names, optimizer, label, also, if_meant, is_hint=is_meant)


def _may_freeze(place: CutPlace, suspect: _Suspect) -> bool:
    """A network may be meant to stay random, as a reservoir, a fixed target or the baseline of a probe is."""
    is_never_for_freezing = place.has_rsample or place.operation in (*TO_NUMBER, "grad")
    return suspect.may_be_frozen or place.rewrapped_at is not None or not is_never_for_freezing


def _is_chosen(place: CutPlace, loss: Loss) -> bool:
    """Whether the cut is the subject of a test, or an `if` selects it, as for one phase of training."""
    nodes = [node for each in place.stack if each not in loss.stack and (node := node_of(each))]
    return any(map(_is_conditional, nodes)) or any(map(is_in_test, nodes[:1]))


def _is_conditional(node: ast.AST) -> bool:
    """Whether it stands under an `if` within its loop or function, or after one that returns."""
    statement = statement_of(node)
    earlier = takewhile(lambda each: each is not statement, ast.iter_child_nodes(parent_of(statement) or statement))
    if any(isinstance(each, ast.If) and isinstance(each.body[-1], ast.Return) for each in earlier):
        return True
    around = takewhile(lambda each: not isinstance(each, (*FUNCTIONS, ast.For, ast.While)), ancestors(node))
    return any(isinstance(each, ast.If | ast.IfExp) for each in around)
