"""Finds a tie that is made on the meta device, broken by `to_empty`, and never made again before a step."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchsan.kinds.broken_tie import KIND, Facts, messages
from torchsan.kinds.broken_tie.cures import is_optional, tie_again
from torchsan.lint.rule import Rule, related
from torchsan.lint.state import ProgramState
from torchsan.lint.values import AstNode, Instance, Optimizer, ProgramPoint, Tensor, Value
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import ancestors

_DEEPEST = 6


class _Tie(NamedTuple):
    """An assignment that gave a module's attribute a parameter."""

    owner: Instance
    name: str
    parameter: Tensor
    point: ProgramPoint


class _Break(NamedTuple):
    """A call of `to_empty`, with the path from its module to each place that holds the tied parameter."""

    tie: _Tie
    point: ProgramPoint
    tied: list[str]
    original: str


class BrokenTie(Rule):
    """Keeps the breaks that nothing can have mended, and reports them at the next step."""

    kind = KIND
    triggers = ("to_empty(",)

    def __init__(self, state: ProgramState) -> None:
        super().__init__(state)
        self._ties: dict[Value, list[_Tie]] = {}  # by their parameter
        self._ranks: dict[Value, int] = {}
        self._breaks: list[_Break] = []

    def on_attribute_assignment(self, owner: Value, name: str, value: Value) -> None:
        self._breaks = [each for each in self._breaks if each.tie.name != name]
        if isinstance(owner, Instance) and isinstance(value, Tensor) and value.is_parameter:
            self._ties.setdefault(value, []).append(_Tie(owner, name, value, self.state.point(self.state.statement)))
            self._ranks.setdefault(value, len(self._ranks))

    def before_to_empty(self, module: Instance, node: AstNode) -> None:
        places = list(_parameters_in(module, ""))
        held = {value for owner, name, _ in places if (value := owner.attrs[name]) in self._ties}
        for ties in map(self._ties.__getitem__, sorted(held, key=self._ranks.__getitem__)):
            parameter = ties[0].parameter
            holders = {(owner, name): path for owner, name, path in places if owner.attrs[name] is parameter}
            paths = [holders[place] for place in sorted(holders, key=[tie[:2] for tie in ties].__contains__)]
            if len(paths) > 1 and self.state.reaches(ties[-1].point) and _is_on_meta(ties[-1].point):
                parameter.storage.has_escaped = False
                self._breaks.append(_Break(ties[-1], self.state.point(node), paths[1:], paths[0]))

    def after_step(self, optimizer: Optimizer, point: ProgramPoint) -> None:
        for tie, call, tied, original in self._breaks:
            # Code that is not followed may have tied them again.
            if (
                tie.parameter in optimizer.weights
                and not tie.parameter.storage.has_escaped
                and self.state.reaches(call)
            ):
                together = (each for each in self._breaks if each.point.node is call.node)
                lines = (f"{{0}}{path} = {{0}}{each.original}" for each in together for path in each.tied)
                facts = Facts(ties="" if is_optional(tie.point.linked_node, call.linked_node) else "; ".join(lines))
                also = related("created", messages.TIED, tie.point) + related("written", messages.TRAINED, point)
                helps = [help_line(*tie_again(call.code, call.linked_node, facts), call.code, call.node)]
                self.found(
                    call, messages.separated(_dotted(tied[0]), _dotted(original)), facts=facts, also=also, help=helps
                )


def _parameters_in(module: Instance, path: str, depth: int = _DEEPEST) -> Iterator[tuple[Instance, str, str]]:
    """Each parameter's owner, its name there, and the source that leads to it."""
    children = module.children.values if module.children and module.children.exact else []
    members = [(f"{path}[{at}]", "", each) for at, each in enumerate(children)]
    for text, name, value in (*members, *((f"{path}.{name}", name, each) for name, each in module.attrs.items())):
        if isinstance(value, Tensor) and value.is_parameter and name:
            yield module, name, text
        elif isinstance(value, Instance) and value.is_module and depth:
            yield from _parameters_in(value, text, depth - 1)


def _dotted(path: str) -> str:
    return path.replace("[", ".").replace("]", "").removeprefix(".")


def _is_on_meta(point: ProgramPoint | None) -> bool:
    """Whether this runs under `with torch.device("meta")`. On any other device, `to_empty` keeps a tie."""
    while point is not None:
        contexts = (item.context_expr for each in ancestors(point.linked_node) for item in getattr(each, "items", ()))
        for call in (each for each in contexts if isinstance(each, ast.Call) and each.args):
            if qualified_name(call.func) == "torch.device" and getattr(call.args[0], "value", None) == "meta":
                return True
        point = point.frame.caller
    return False


RULES = [BrokenTie]
