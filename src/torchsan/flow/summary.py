"""Makes a `Flow` of a `FlowLog`: it groups the parameters, quotes the source, and says what became of each gradient."""

import ast
from collections.abc import Collection, Hashable, Iterator

from torchsan.findings.formats.text import counted, shortened
from torchsan.flow.folding import spelled
from torchsan.flow.groups import Group, groups_of
from torchsan.flow.log import MOST_ENTRIES, BackwardRecord, FlowLog, Site, TermRecord, TermSite
from torchsan.flow.model import (
    BackwardCall,
    CutPath,
    Fate,
    Flow,
    Gradient,
    LossTerm,
    OptimizerSteps,
    ParameterGroup,
    Status,
)
from torchsan.flow.wording import listed
from torchsan.source.lines import lines_at
from torchsan.source.location import Location
from torchsan.source.sites import locate, node_at
from torchsan.syntax.nodes import module_of
from torchsan.syntax.running import Running

_LONGEST_QUOTE = 160
_SUREST_FIRST: tuple[Fate, ...] = (
    "stepped",
    "by-hand",
    "skipped",
    "read",
    "cleared",
    "waiting",
    "returned",
    "excluded",
)


def summarize(log: FlowLog) -> Flow:
    return _Summary(log).flow()


class _Summary:
    """The making of one flow. All members of a group are treated alike, so the first stands for them all."""

    def __init__(self, log: FlowLog) -> None:
        self._log = log
        shown = {number: each for number, each in enumerate(log.parameters) if not each.is_input}
        self._groups: dict[str, Group] = {}
        for group in groups_of(shown, self._treatment_of):
            name = group.name
            while name in self._groups:
                name += "'"
            self._groups[name] = group

    def flow(self) -> Flow:
        backwards = tuple(map(self._backward, self._log.backwards))
        return Flow(
            backwards,
            tuple(self._module(name, group, backwards) for name, group in self._groups.items()),
            tuple(OptimizerSteps(each.name, each.class_name, each.steps) for each in self._log.optimizers),
            uncovered=(*self._gaps(), *self._log.uncovered),
        )

    def _gaps(self) -> Iterator[str]:
        log = self._log
        for number, call in enumerate(log.backwards, 1):
            if not call.is_split:
                yield f"the terms and cuts of backward {number}, whose forward pass was not followed"
        if log.is_cut_short and (idle := [each.name for each in log.optimizers if not each.steps]):
            yield f"any step of {listed(idle)}, since none came in time; a larger --steps watches for longer"
        if log.later_calls:
            yield f"{counted(log.later_calls, 'backward call')} after the first steps of each loop"
        if log.calls_for_inputs:
            yield f"{counted(log.calls_for_inputs, 'call')} of `autograd.grad` for other tensors than parameters"
        if log.calls_left_out:
            yield f"{counted(log.calls_left_out, 'backward call')} with other losses than the first {MOST_ENTRIES}"

    def _treatment_of(self, parameter: int) -> Hashable:
        record = self._log.parameters[parameter]
        treatment: list[Hashable] = [record.is_frozen, frozenset(record.optimizers)]
        for call in self._log.backwards:
            if gradient := call.gradients.get(parameter):
                fate = self._fate(call, parameter)
                treatment += [(id(call), fate, frozenset(gradient.optimizers), gradient.fates["cleared"] > 0)]
            for term in call.terms.values():
                treatment.append(parameter in term.reaches or tuple(parameter in each for each in term.cuts.values()))
        return tuple(treatment)

    def _fate(self, call: BackwardRecord, parameter: int) -> Fate:
        """A gradient that was stepped on once trains, though the last one may still be waiting."""
        fates, record = call.gradients[parameter].fates, self._log.parameters[parameter]
        fate: Fate = next((each for each in _SUREST_FIRST if fates[each]), "failed")
        if fate != "waiting":
            return fate
        log = self._log
        if any(log.optimizers[each].steps for each in record.optimizers):  # its next step would have told
            return "waiting"
        # Once the call has come round again, after a step, another optimizer has had its turn to step.
        has_had_a_turn = any(each.steps > 1 for each in log.optimizers) if log.optimizers else call.count > 1
        is_early = (log.is_cut_short or log.later_calls > 0) and not has_had_a_turn
        return "waiting" if is_early and (record.optimizers or not log.optimizers) else "unused"

    def _backward(self, call: BackwardRecord) -> BackwardCall:
        text, location = _quoted(call.site)
        terms = tuple(self._term(call, site, term) for site, term in call.terms.items())
        gradients = tuple(self._gradient(call, name) for name in self._names_of(call.gradients))
        return BackwardCall(
            text, location, tuple(map(_located, call.callers)), call.count, terms, gradients, call.error
        )

    def _term(self, call: BackwardRecord, site: TermSite, term: TermRecord) -> LossTerm:
        cuts: dict[tuple[str, Location], set[int]] = {}
        for cut, parameters in term.cuts.items():
            at = _within(cut.site, call)
            cuts.setdefault((cut.operation, cut.location if at is cut.site else _located(at)), set()).update(parameters)
        paths = (CutPath(*cut, self._names_of(parameters)) for cut, parameters in cuts.items())
        text, location = _quoted(self._telling_line(call, site))
        return LossTerm(text, location, term.count, self._names_of(term.reaches), tuple(p for p in paths if p.modules))

    def _telling_line(self, call: BackwardRecord, term: TermSite) -> Running:
        """The innermost line that is this term's alone: of a helper that computes several terms, its caller."""
        others = {each for entry in self._log.backwards for each in entry.terms if _is_same(each.site, term.site)}
        line = _within(term.site, call)
        if term.site.library and any(each.callers == term.callers for each in others & call.terms.keys() - {term}):
            return term.site.library
        for depth, caller in enumerate(term.callers):
            if all(each.callers == term.callers for each in others):
                break
            line, others = caller, {each for each in others if each.callers[depth : depth + 1] == (caller,)}
        return line

    def _gradient(self, call: BackwardRecord, name: str) -> Gradient:
        parameter = self._groups[name].members[0]
        record = call.gradients[parameter]
        return Gradient(
            name,
            self._fate(call, parameter),
            self._optimizer_names(record.optimizers),
            used=record.fates["stepped"] + record.fates["by-hand"],
            cleared=record.fates["cleared"],
            cleared_at=_located(_within(record.cleared_at, call)) if record.cleared_at else None,
        )

    def _module(self, name: str, group: Group, backwards: tuple[BackwardCall, ...]) -> ParameterGroup:
        records = [self._log.parameters[each] for each in group.members]
        fates = {gradient.fate for call in backwards if (gradient := call.gradient_of(name))} - {"excluded"}
        status: Status = "never-stepped"
        if fates & {"stepped", "by-hand"}:
            status = "trained"
        elif not fates:
            status = "frozen" if records[0].is_frozen else "unreached"
        elif fates & {"waiting", "skipped", "returned", "failed"}:
            status = "undecided"
        return ParameterGroup(
            name,
            group.class_name,
            group.parts,
            tuple(spelled(each.path) for each in records),
            sum(each.elements for each in records),
            self._optimizer_names(records[0].optimizers),
            status,
        )

    def _names_of(self, parameters: Collection[int]) -> tuple[str, ...]:
        return tuple(name for name, group in self._groups.items() if any(each in parameters for each in group.members))

    def _optimizer_names(self, numbers: Collection[int]) -> tuple[str, ...]:
        return tuple(self._log.optimizers[each].name for each in sorted(numbers))


def _within(site: Site, call: BackwardRecord) -> Running:
    """The user's line, unless that is one such as `trainer.fit()`, inside which the whole loop runs."""
    return site.library if site.library and _is_same(site, call.site) else site


def _is_same(one: Running, other: Running) -> bool:
    return one.code is other.code and one.lasti == other.lasti


def _located(at: Running) -> Location:
    return locate(at.code, at.lasti)


def _quoted(at: Running) -> tuple[str, Location]:
    """The source on one line, with its sign and its factors, and the name that it is assigned to."""
    location, node = _located(at), node_at(at.code, at.lasti)
    if node is None:
        line = "".join(lines_at(location)[location.line - 1 : location.line]).strip()
        is_whole_function = not line or line.startswith(("@", "def "))  # compiled code has no lines of its own
        return f"{at.code.co_name}(...)" if is_whole_function else shortened(line, _LONGEST_QUOTE), location
    while _only_scales(parent := getattr(node, "parent", None), node):
        assert parent is not None
        node = parent
    if isinstance(parent, ast.Assign | ast.AugAssign) and parent.value is node:
        node = parent
    written = ast.get_source_segment(module_of(node).text, node)
    return shortened(written if written and "\n" not in written else ast.unparse(node), _LONGEST_QUOTE), location


def _only_scales(parent: ast.AST | None, node: ast.AST) -> bool:
    if isinstance(parent, ast.BinOp):
        return isinstance(parent.op, ast.Mult) or (isinstance(parent.op, ast.Div) and parent.left is node)
    if isinstance(parent, ast.Attribute):  # a scalar's own mean or sum
        return parent.attr in ("mean", "sum") and isinstance(getattr(parent, "parent", None), ast.Call)
    if isinstance(parent, ast.Call):
        return parent.func is node
    return isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.USub)
