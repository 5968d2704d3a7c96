"""Finds the terms of a loss that were computed from the parameters which it trains, and train nothing."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from torchsan.checks.base import related
from torchsan.checks.cuts import Cut, CutPlace, Leaves, Loss, Term
from torchsan.checks.cuts.losses import EXPLICIT, SAMPLE
from torchsan.checks.parameter_names import ParameterNames, ParameterPlace
from torchsan.kinds.cut_gradient import Effect
from torchsan.kinds.cut_gradient.blame import Verdict, is_users, likeliest, quoted
from torchsan.kinds.cut_gradient.passes import Pass, Snapshot
from torchsan.syntax.operands import operands_of
from torchsan.syntax.running import node_of
from torchsan.trace.events import Step
from torchsan.trace.sites import CallSite

LEAST_PASSES = 3
"""A term may be constant now and then. A shorter program is judged only on its `detach()` and its like."""


class _Idle(NamedTuple):
    """One idle term of one pass."""

    places: list[CutPlace]
    term: CallSite | None
    """None for a summand of a tensor, before the reduction."""
    parameters: list[ParameterPlace]
    optimizer: str | None
    effect: Effect


class IdleTerms:
    """Judges each studied pass anew whenever a step tells more, and each loop by all of its passes."""

    def __init__(self, names: ParameterNames, no_leaves: Leaves) -> None:
        self._names = names
        self._idle: dict[Hashable, dict[Pass, list[_Idle]]] = defaultdict(dict)
        self._in_optimizers = self._decayed = no_leaves
        self._snapshots: dict[int, Snapshot] = {}
        """Of the leaves that no optimizer holds, by their bits."""
        self._reported: set[CutPlace] = set()

    def note_step(self, step: Step, loss: Loss) -> None:
        self._in_optimizers |= loss.leaves.among((*step.updated, *step.idle))
        decayed = (each for group in step.instance.param_groups if _decays(group) for each in group["params"])
        self._decayed |= loss.leaves.among(decayed)

    def judge(self, studied: Pass, step: Step | None = None) -> None:
        """`step` is one that has just used its gradient. Call this while the program's frames are alive."""
        passes = self._idle[studied.loss.loop]
        optimizers = {each.places[0]: each.optimizer for each in passes.get(studied, ())}
        passes[studied] = []
        found = list(self._idle_cuts(studied))
        all_behind: dict[CutPlace, Leaves] = {}  # a loop over parameters makes a term for each, at one cut
        for place, leaves in (each for *_, cuts in found for each in cuts.items()):
            all_behind[place] = leaves | all_behind.get(place, leaves)
        for effect, site, cuts in found:
            places = likeliest(cuts)
            behind = all_behind[places[0]]
            optimizer = optimizers.get(places[0])
            if step is not None and behind.among(step.updated):
                optimizer = self._names.of_optimizer(step.instance)
            passes[studied].append(_Idle(places, site, self._names.places(behind), optimizer, effect))

    def _idle_cuts(self, studied: Pass) -> Iterator[tuple[Effect, CallSite | None, dict[CutPlace, Leaves]]]:
        """Each idle term, with the cuts between it and the trained leaves."""
        loss = studied.loss
        if not any(term.cuts for term in loss.terms):
            return
        trained = studied.stepped or loss.leaves  # without an optimizer, the gradient is the program's result
        idle = [term for term in loss.terms if not term.leaves & trained and not self._is_updated_by_hand(term)]
        working = [term for term in loss.terms if term not in idle]
        # As in `loss + aux - aux.detach()`, which sets the loss's value apart from its gradient.
        lines = {(term.site, term.stack) for term in working}
        if any(cut.place.term_lines & lines for term in idle if not term.leaves for cut in term.cuts):
            return
        # As in a divergence, where a target's own entropy is a constant.
        acting = {cut.place for term in working for cut in term.cuts if not cut.is_only_added}
        for term in idle:
            cuts = [cut for cut in term.cuts if cut.place not in acting and self._may_be_a_mistake(cut, term)]
            if behind := {cut.place: cut.leaves & trained for cut in cuts if cut.leaves & trained}:
                yield "idle_term", term.site, behind
        for cut in {cut.place: cut for term in working for cut in term.cuts if cut.place not in acting}.values():
            if cut.leaves & trained and _takes_an_unused_graph(cut.place):
                yield "idle_term", None, {cut.place: cut.leaves & trained}
        for term in working:
            for cut in _draws_without_gradient(term, loss):
                if cut.leaves & trained:
                    yield "sampled_term", term.site, {cut.place: cut.leaves & trained}

    def _may_be_a_mistake(self, cut: Cut, term: Term) -> bool:
        place = cut.place
        if place.takes_leaves and cut.leaves & self._decayed:
            return False  # the loss shows the penalty that the optimizer applies
        if place.rewrapped_at and term.leaves and place.is_graph_used:
            return False  # the program hands the new leaf's gradient on
        return is_users(place) or (term.site.instruction != place.site.instruction and place.operation not in EXPLICIT)

    def _is_updated_by_hand(self, term: Term) -> bool:
        for leaf in term.leaves - self._in_optimizers if term.cuts else ():
            if self._snapshots.setdefault(term.leaves.index.bit(leaf), Snapshot(leaf)).differs_from(leaf):
                return True
        return False

    def verdicts(self, *, is_final: bool) -> Iterator[Verdict]:
        for passes in self._idle.values():
            judged = [each for each in passes if each.stepped] or list(passes)
            found = [{each.places[0]: each for each in passes[studied]} for studied in judged]
            for place, count in Counter(place for each in found for place in each).items():
                if count >= LEAST_PASSES:
                    is_steady = count >= len(judged) - 1  # a scaled Python number is recognised at its second pass
                else:
                    is_steady = is_final and count == len(judged) and place.operation in EXPLICIT
                if is_steady and place not in self._reported:
                    self._reported.add(place)
                    yield _verdict(next(each[place] for each in found if place in each), judged[0].loss)


def _decays(group: dict[str, object]) -> bool:
    decay = group.get("weight_decay")
    return isinstance(decay, int | float) and decay > 0


def _draws_without_gradient(term: Term, loss: Loss) -> Iterator[Cut]:
    """Its `sample()` calls that could be `rsample()`, unless a term such as `log_prob(sample)` stands in for that."""
    if all(cut.place.operation == SAMPLE for cut in term.cuts):  # any other cut says that the values are a target
        for cut in term.cuts:
            users = (each for each in loss.terms if any(other.place is cut.place for other in each.cuts))
            if cut.place.has_rsample and all(cut.leaves - each.leaves for each in users):
                yield cut._replace(leaves=cut.leaves - term.leaves)


def _takes_an_unused_graph(place: CutPlace) -> bool:
    """Whether it detaches a variable whose graph was built for nothing. `(q - x).detach()` says that it is meant."""
    if place.operation not in ("detach", "data") or place.is_graph_used or place.takes_leaves:
        return False
    node = node_of(place.site) if place.site.is_direct else None
    taken = node.value if isinstance(node, ast.Attribute) else next(iter(operands_of(node)), None) if node else None
    return isinstance(taken, ast.Name | ast.Attribute)


def _verdict(idle: _Idle, loss: Loss) -> Verdict:
    is_sampled = idle.effect == "sampled_term"
    also = related("read", f"this term gives no gradient to {'them' if is_sampled else 'what is trained'}", idle.term)
    also += related("needed", "it is part of this backward's loss", loss.site)
    label = f"the term depends on {quoted(idle.parameters)} only through this"
    if_meant = "or, if the term is only there to be logged, add it to the logged value after `backward()`"
    if is_sampled:
        if_meant = "or, if the sample is meant as fixed data, draw it under `torch.no_grad()`"
    return Verdict(idle.effect, idle.places, idle.parameters, idle.optimizer, label, also, if_meant, is_hint=True)
