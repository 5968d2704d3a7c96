"""The words for a flow, which the table and the diagram share. What they return is not yet inert."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from torchsan.findings.formats.layout import place
from torchsan.findings.formats.text import counted, shortened
from torchsan.flow.model import BackwardCall, CutPath, Flow, Gradient, LossTerm, ParameterGroup
from torchsan.source.location import Location

Tone = Literal["good", "cut", "lost", "idle"]

_MOST_LISTED = 4
_MOST_CONCERNS = 6


class Verdict(NamedTuple):
    """A word or two that answer the question, and the reason."""

    tone: Tone
    word: str
    reason: str = ""


def line_of(location: Location) -> str:
    """An installed library's path is given from its package on."""
    return re.sub(r".*(?:site|dist)-packages[\\/]", "", place(location).rpartition(":")[0])


def listed(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
    return ", ".join(names)


def size_of(elements: int) -> str:
    """Such as `124M`."""
    for unit, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if elements >= unit * 0.9995:
            return f"{elements / unit:.3g}{suffix}" if elements < unit * 999.5 else f"{elements // unit:,}{suffix}"
    return str(elements)


def contents_of(group: ParameterGroup) -> str:
    """Such as `GPT2Model: wte, wpe, h[0-11], ln_f`."""
    return ": ".join(filter(None, (group.class_name, listed(group.parts, 5))))


def optimizers_of(flow: Flow, group: ParameterGroup) -> str:
    """Such as `opt (Adam, 3 steps)`."""
    described = []
    for each in flow.optimizers:
        if each.name in group.optimizers:
            kind = "" if each.name.partition(" #")[0] == each.class_name else f"{each.class_name}, "
            described.append(f"{each.name} ({kind}{counted(each.steps, 'step')})")
    return listed(described) or "none"


def where_called(flow: Flow, call: BackwardCall) -> str:
    """Its line, and where that alone does not tell it from another entry, the caller that does."""
    words = line_of(call.location)
    twins = [each.callers for each in flow.backwards if each.location == call.location and each is not call]
    for depth, caller in enumerate(call.callers):
        if any(callers[depth : depth + 1] != (caller,) for callers in twins):
            words += f", from {line_of(caller)}"
            twins = [callers for callers in twins if callers[depth : depth + 1] == (caller,)]
    return f"{words}, {counted(call.count, 'call')}"


def where_made(call: BackwardCall, term: LossTerm) -> str:
    most = max(each.count for each in call.terms)
    return line_of(term.location) + (f", in {term.count} of {most} calls" if term.count < most else "")


def where_cut(cut: CutPath) -> str:
    return f"by {cut.operation} at {line_of(cut.location)}"


def verdict_on(flow: Flow, gradient: Gradient) -> Verdict:
    """What became of a gradient that has arrived."""
    holders = listed(flow.module(gradient.module).optimizers)
    cleared = "cleared" + (f" at {line_of(gradient.cleared_at)}" if gradient.cleared_at else "")
    if gradient.fate in ("stepped", "by-hand"):
        reason = f"stepped by {listed(gradient.optimizers)}" if gradient.optimizers else "updated without an optimizer"
        if gradient.cleared:
            share = f"{gradient.cleared} of {gradient.cleared + gradient.used}"
            return Verdict("lost", "trains in part", f"{reason}, but {share} gradients were {cleared} before any step")
        return Verdict("good", "trains", reason)
    return {
        "cleared": Verdict("idle", "discarded", f"{cleared} before any step"),
        "read": Verdict("idle", "only read", f"the program reads it, and it is {cleared} before any step"),
        "skipped": Verdict("idle", "undecided", "GradScaler skipped each step that was watched"),
        "waiting": Verdict("idle", "undecided", "neither stepped nor cleared when the watching ended"),
        "unused": Verdict("lost", "never stepped", f"{holders} made no step on it" if holders else "in no optimizer"),
        "returned": Verdict("idle", "returned", "autograd.grad hands the gradient to the program"),
        "excluded": Verdict("idle", "left out", "this call gives it none, as with inputs="),
        "failed": Verdict("cut", "failed", "the call raised"),
    }[gradient.fate]


def verdict_on_module(flow: Flow, group: ParameterGroup) -> Verdict:
    """Whether anything trains it. Backward calls are named by their numbers."""
    gradients = {
        str(number): gradient
        for number, call in enumerate(flow.backwards, 1)
        if (gradient := call.gradient_of(group.name)) and gradient.fate != "excluded"
    }
    if group.status == "frozen":
        return Verdict("idle", "frozen", "requires_grad is off")
    if group.status == "trained":
        numbers = [number for number, each in gradients.items() if each.fate in ("stepped", "by-hand")]
        return Verdict("good", "trained", f"by backward {listed(numbers)}")
    if not gradients:
        terms = (term for call in flow.backwards for term in call.terms)
        cut = next((cut for term in terms for cut in term.cuts if group.name in cut.modules), None)
        reason = f"cut {where_cut(cut)}" if cut else "no backward call sends it a gradient"
        return Verdict("cut" if group.optimizers else "idle", "unreached", reason)
    verdict = verdict_on(flow, next(iter(gradients.values())))
    if group.status == "undecided":
        return verdict._replace(word="undecided")
    return Verdict("lost", "never stepped", verdict.reason if group.optimizers else "in no optimizer")


def trains_nothing(call: BackwardCall, term: LossTerm) -> bool:
    fates = {each.fate for each in call.gradients if each.module in term.reaches}
    return fates <= {"cleared", "unused", "excluded"}


def concerns(flow: Flow) -> list[str]:
    """What is seldom meant. A cut or a discarded gradient alone is not: every GAN has both."""
    found = []
    for number, call in enumerate(flow.backwards, 1):
        for term in call.terms:
            if trains_nothing(call, term):
                found.append(f"the term `{shortened(term.text, 60)}` at {line_of(term.location)} trains nothing")
        if partly := [each.module for each in call.gradients if each.used and each.cleared]:
            found.append(f"some of the gradients that backward {number} sends to {listed(partly)} are cleared unused")
    stepping = {each.name for each in flow.optimizers if each.steps}
    for group in flow.modules:
        if group.status == "never-stepped":
            found.append(f"{group.name} gets gradients, but is never stepped")
        elif group.status == "unreached" and not stepping.isdisjoint(group.optimizers):
            found.append(f"{group.name} is in {listed(group.optimizers)}, but gets no gradient")
    if len(found) > _MOST_CONCERNS:
        found[_MOST_CONCERNS - 1 :] = [f"and {len(found) - _MOST_CONCERNS + 1} more"]
    return found


def headline(flow: Flow) -> str:
    """What was watched, and how that ended."""
    calls = sum(each.count for each in flow.backwards)
    steps = sum(each.steps for each in flow.optimizers)
    if calls:
        watched = f"watched {counted(calls, 'backward call')} and {counted(steps, 'optimizer step')}"
    else:
        watched = "no backward call was seen, so there is no gradient to follow"
    return f"{watched}; {flow.ending}" if flow.ending else watched


def caveats(flow: Flow) -> Iterator[str]:
    yield from (f"not covered: {gap}" for gap in flow.uncovered)
    for fault in flow.faults:
        yield f"a fault in torchsan itself, not in your program; the flow may be incomplete:\n{fault.rstrip()}"
