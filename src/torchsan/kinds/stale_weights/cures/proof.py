"""Compares each optimizer's gradient at each step of an edit with that of its own loss in the original."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from torchsan.fix.comparison import alike, all_alike, rounding_floor
from torchsan.fix.plan import FixContext
from torchsan.fix.trial.record import Digest, RunRecord
from torchsan.kinds.stale_weights.cures.training_log import Stack, Step, TrainingLog

_STEPS_THAT_SHOW_A_CHANGE = 3


def log_of(context: FixContext) -> TrainingLog:
    return context.run.evidence(TrainingLog)


def difference_in_steps(reference: FixContext, edit: FixContext) -> str | None:
    """The first step that differs between two runs in which the weights were held."""
    ours, theirs = log_of(reference), log_of(edit)
    for number, (meant, step) in enumerate(zip(ours.steps, theirs.steps, strict=False), 1):
        where = f"step {number}, at {reference.place(meant.stack[-1])},"
        if meant.optimizer != step.optimizer:
            return f"{where} would be taken by another optimizer"
        if not _same_gradients(meant.gradients, step.gradients):
            return f"{where} would not get the gradient of its own loss"
        if not _same_losses(_own_losses(ours, meant), _own_losses(theirs, step)):
            return f"the loss for {where} would have another value"
        if len(meant.rates) != len(step.rates) or not all(map(math.isclose, meant.rates, step.rates)):
            return f"{where} would have another learning rate"
        if meant.writes_before != step.writes_before:
            return f"{where} would change places with other code that writes to weights"
    # A run ends at a backward pass, and a cure may put the steps of its last round after that.
    slack = 2 * len(ours.weights) if reference.run.was_stopped or reference.run.error else 0
    if abs(len(ours.steps) - len(theirs.steps)) > slack:
        return f"the optimizers would take {len(theirs.steps)} steps, not {len(ours.steps)}"
    return None


def _own_losses(log: TrainingLog, step: Step) -> list[Digest]:
    own = (log.passes[at] for at in sorted(step.sources) if step.optimizer in log.owners[at])
    return [loss for each in own for loss in each.losses]


def _same_losses(ours: list[Digest], theirs: list[Digest]) -> bool:
    """But for a power of two, since a GradScaler that is updated less often has another scale."""

    def unscaled(loss: Digest, like: Digest) -> Digest:
        factor = 2.0 ** round(math.log2(like.norm / loss.norm)) if like.norm and loss.norm else 1.0
        return loss._replace(norm=loss.norm * factor, projections=tuple(each * factor for each in loss.projections))

    return len(ours) == len(theirs) and all(alike(a, unscaled(b, a)) for a, b in zip(ours, theirs, strict=True))


def _same_gradients(ours: list[Digest | None], theirs: list[Digest | None]) -> bool:
    floor = rounding_floor([each for each in ours if each])
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(alike(a, b, floor) if a and b else a is b for a, b in pairs)


def side_effects(reference: FixContext, edit: FixContext, later: frozenset[int]) -> Iterator[str]:
    """What differs at the steps of the `later` optimizers, by when both programs have run all their forward passes."""
    pairs = zip(log_of(reference).steps, log_of(edit).steps, strict=False)
    last = [(a, b) for a, b in pairs if a.optimizer in later][-_STEPS_THAT_SHOW_A_CHANGE:]
    if last and all(a.random_state != b.random_state for a, b in last):
        yield "the edited program draws more random numbers, so a seed gives other noise and dropout masks than before"
    for name in last[0][0].buffers if last else ():
        if not any(all_alike(a.buffers.get(name, []), b.buffers.get(name, [])) for a, b in last):
            yield f"the buffers of {name} get other values, since each forward pass updates them"


def objection(edit: FixContext, parties: frozenset[int], run: RunRecord) -> str | None:
    """Tests the edit's ordinary run, in which the weights do move, at each of its steps."""
    log, proved = run.evidence(TrainingLog), log_of(edit)
    known = {each.stack for each in proved.passes}
    for each in log.passes:
        if each.stack in known and log.steppers(each) & parties:
            return f"the graph of the backward call at {edit.place(each.stack[-1])} is still older than a step"
    allowed: defaultdict[int, set[Stack]] = defaultdict(set)
    for step in proved.steps:
        allowed[step.optimizer] |= {proved.passes[at].stack for at in step.sources}
    idle = {step.optimizer for step in proved.steps if not step.sources}
    kept_from = frozenset().union(*(each.reached - each.filled for each in log.passes))
    for step in log.steps:
        where = edit.place(step.stack[-1])
        if step.optimizer not in allowed and log.weights[step.optimizer] & kept_from:
            return f"the step at {where} comes only later in the run, and `inputs=` may keep its gradient from it"
        if step.optimizer in parties and not step.sources and step.optimizer not in idle:
            return f"the step at {where} would get no gradient later in the run"
        for source in (log.passes[at].stack for at in step.sources if step.optimizer in parties):
            if source in known and source not in allowed[step.optimizer]:
                return f"the step at {where} would also use the gradient from {edit.place(source[-1])}"
    if (kept_from & log.read_gradients).difference(*log.weights):
        return "the program reads the `.grad` of a tensor that no optimizer holds, and `inputs=` would keep it empty"
    return None
