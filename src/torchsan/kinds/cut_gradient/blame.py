"""Which of the cuts that a value came through is the one to change, and how it is reported."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torchsan.checks.base import Check, related
from torchsan.checks.cuts import CutPlace, Cuts
from torchsan.checks.cuts.losses import EXPLICIT, FUNCTION, NO_GRAD, SAMPLE
from torchsan.checks.parameter_names import ParameterPlace, summary_of
from torchsan.findings.finding import Related
from torchsan.kinds.cut_gradient import Effect, Facts
from torchsan.kinds.cut_gradient.cures import cure_for, undo_cut
from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import callee_of, parent_of, statement_of
from torchsan.syntax.running import node_of

_MOST_NAMES = 20
_MOST_RIVALS = 3
_REWRAPS = frozenset({"tensor", "as_tensor", "new_tensor", "Tensor", "Variable"})
_FIRST = EXPLICIT | _REWRAPS | {"grad"}
TO_NUMBER = ("item", "float")


def quoted(parameters: Sequence[ParameterPlace]) -> str:
    return summary_of(parameters, quote="`")


def _rank_of(place: CutPlace) -> int:
    """Higher for a likelier mistake. Labels from `argmax` and targets from `no_grad` pass most losses on purpose."""
    if place.operation in _FIRST:
        return 3
    return {SAMPLE: 2 if place.has_rsample else 0, NO_GRAD: 1, FUNCTION: 1}.get(place.operation, 0)


def is_users(place: CutPlace) -> bool:
    """Whether the user's own code asks for the cut. What a library detaches inside is its design."""
    if place.operation == NO_GRAD:
        return place.switch is not None
    return place.site.is_direct or place.operation == SAMPLE or _is_state_dict(place)


def _is_state_dict(place: CutPlace) -> bool:
    return place.operation == "detach" and callee_of(node_of(place.site)) == "state_dict"


def likeliest(places: Iterable[CutPlace]) -> list[CutPlace]:
    """Those of the highest rank, one for each location. The last that was given comes first."""
    ranked = {place: (is_users(place), _rank_of(place)) for place in places}
    highest = max(ranked.values(), default=None)
    best = [place for place in reversed(ranked) if ranked[place] == highest]
    return [each for at, each in enumerate(best) if each.location not in (other.location for other in best[:at])]


class Verdict(NamedTuple):
    """A cut that is to be reported, with what it does."""

    effect: Effect
    places: Sequence[CutPlace]
    """The cut, and any that are as likely."""
    parameters: Sequence[ParameterPlace]
    optimizer: str | None
    label: str
    also: list[Related]
    if_meant: str | None = None
    """What to write if the cut is there on purpose."""
    is_hint: bool = False


def file(check: Check, cuts: Cuts, verdict: Verdict, error: BaseException | None = None) -> None:
    place, *rivals = verdict.places
    node = None if rivals else _node_to_undo(place, cuts)
    facts = Facts(effect=verdict.effect, operation=place.operation, has_one_cure=node is not None)
    facts["parameters"] = [str(each) for each in verdict.parameters[:_MOST_NAMES]]
    if verdict.optimizer:
        facts["optimizer"] = verdict.optimizer
    also = related("created", "it is this call that runs without gradients", place.site if place.switch else None)
    also = [each for each in also if all(each.location != other.location for other in verdict.also)]
    also += related("created", "this new tensor has no graph behind it", place.rewrapped_at)
    also += [Related("created", "this cuts the graph too", each.location) for each in rivals[:_MOST_RIVALS]]
    cure = cure_for(_what_to_change(place), node, _purpose(verdict) if verdict.is_hint else "")
    check.found(
        place.location if place.switch or place.operation == SAMPLE else place.site,
        verdict.label,
        also=[each for each in (*also, *verdict.also) if each.location != place.location],
        help=[cure, *filter(None, [verdict.if_meant])],
        facts=facts,
        error=error,
        is_hint=verdict.is_hint,
    )


def _what_to_change(place: CutPlace) -> str:
    if place.switch and isinstance(parent_of(place.switch), ast.Expr):
        return "set_grad_enabled"
    if _is_state_dict(place):
        return "state_dict"
    return "numpy" if place.is_exported else "tensor" if place.rewrapped_at else place.operation


def _purpose(verdict: Verdict) -> str:
    """A hint shows only its first help, so that has the names."""
    names = quoted(verdict.parameters)
    if verdict.optimizer is None:
        return f"if the gradient should reach {names}, "
    return f"if `{verdict.optimizer}` should train {names}{'' if verdict.effect == 'no_gradient' else ' on it'}, "


def _node_to_undo(place: CutPlace, cuts: Cuts) -> ast.AST | None:
    """The call, if to undo it is all that is needed, and nothing else relies on the cut."""
    is_undoable = place.has_rsample or (place.site.is_direct and place.operation in EXPLICIT)
    if not is_undoable or place.rewrapped_at or place.is_exported or cuts.is_shared(place) or len(place.loops) > 1:
        return None
    node = node_of(place.site)
    return node if node and undo_cut(code_of(node), node) and not _may_have_other_uses(place, node) else None


def _may_have_other_uses(place: CutPlace, node: ast.AST) -> bool:
    """A log wants the number, and the next step or a stored history wants the cut."""
    statement, parent = statement_of(node), parent_of(node)
    if place.operation in TO_NUMBER:
        return not isinstance(parent, ast.BinOp | ast.AugAssign | ast.GeneratorExp)
    if isinstance(statement, ast.Expr):
        return callee_of(statement.value) != "backward"
    is_stored = any(isinstance(each, ast.Attribute | ast.Subscript) for each in getattr(statement, "targets", ()))
    return is_stored or (place.is_graph_used and not isinstance(parent, ast.Call | ast.BinOp))
