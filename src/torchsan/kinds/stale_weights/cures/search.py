"""Makes one cure, stage by stage, and proves it.

The original raises, so it cannot show what is meant as it is. But when steps are made to change nothing, it runs on,
and the order of steps and forward passes no longer matters. Such a run is the reference, with each loss kept from the
optimizers of the others. It also shows which calls made each graph, and which of those a step has overtaken.

Each stage rewrites the source for the first stale pass, and runs it in the same way, until no pass is stale. That last
run must give each optimizer the reference's gradient at each step. So the edit has the same losses, and uses them
alike. An ordinary run then shows that each step still gets only these, and from graphs that no step has overtaken.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from torchsan.findings.formats.text import counted
from torchsan.fix.comparison import difference_in_output
from torchsan.fix.plan import CureEdit, FixContext, NoEdit, Proposal
from torchsan.kinds.stale_weights.cures import proof
from torchsan.kinds.stale_weights.cures.own_inputs import restricted, spilling
from torchsan.kinds.stale_weights.cures.proof import log_of
from torchsan.kinds.stale_weights.cures.splitting import updates_apart
from torchsan.kinds.stale_weights.cures.stale_pass import CARRIED, Rewrite, StalePass
from torchsan.kinds.stale_weights.cures.training_log import Recording, TrainingLog
from torchsan.syntax.code import Change
from torchsan.syntax.nodes import words_in

_MOST_STAGES = 16
_PASSES_AFTER_THE_ERROR = 48
"""A program that trains until its loss is low would never end with its weights held."""


class CureSearch:
    """Finds the edits for one finding. Both cures share the runs of the original."""

    def __init__(self, context: FixContext) -> None:
        self._context = context
        self._most_passes = _PASSES_AFTER_THE_ERROR + (len(context.run.passes) if context.run.error else 0)
        self._recording = Recording(holds_weights=True)

    def edit(self, summary: str, rewrite: Callable[[StalePass], Rewrite]) -> CureEdit:
        edit, notes = self._original, list[str]()
        self._require_clear_owners()
        for _ in range(_MOST_STAGES):
            if not (stale := self._stale_passes(edit)):
                break
            first = StalePass(edit, stale[0])
            stage = updates_apart(first) or rewrite(first)
            before, edit = edit, self._try(edit, stage.changes, f"{summary}, with the weights held")
            if not stage.only_prepares and self._staleness(edit) >= self._staleness(before):
                raise NoEdit("the later loss gets a stale value in a way that torchsan cannot follow")
            notes += stage.notes
        else:
            raise NoEdit(f"the edit would take more than {_MOST_STAGES} rewrites")
        if changes := restricted(edit, self._passes_to_restrict(log_of(edit))):
            edit = self._try(edit, changes, "the same, with `inputs=`")
        checked, more_notes = self._compare(edit)
        unused = sorted(set(_called(self._context)).difference(_called(edit)))
        more_notes += [f"the files that ran no longer call `{name}`" for name in unused]
        objection = partial(proof.objection, edit, self._parties)
        proposal = Proposal(summary, self._context.changes_to(edit), objection=objection)
        return CureEdit(proposal, checked, list(dict.fromkeys(notes + more_notes)), Recording())

    def _run(
        self, context: FixContext, changes: list[Change], why: str, recording: Recording, repeat: int = 0
    ) -> FixContext:
        return context.try_out(changes, why, recording, self._most_passes, repeat)

    def _try(self, context: FixContext, changes: list[Change], why: str) -> FixContext:
        edit = self._run(context, changes, why, self._recording)
        if edit.run.error not in (None, self._original.run.error):
            raise NoEdit(f"the edited program fails with {edit.run.error}")
        return edit

    @cached_property
    def _original(self) -> FixContext:
        original = self._run(self._context, [], "the original, with the weights held", self._recording)
        if original.run.is_explained:  # the first backward may free a part of the graph that the second needs
            self._recording = replace(self._recording, keeps_graphs=True)
            original = self._run(self._context, [], "the same, with all graphs kept", self._recording)
        return original

    @cached_property
    def _parties(self) -> frozenset[int]:
        """The optimizer of the step in the finding, and all that are tied to it by stale passes."""
        log, blamed = log_of(self._original), self._context.finding.location
        parties = {
            step.optimizer
            for step in log.steps
            if any(each.line == blamed.line and each.function == blamed.function for each in step.stack)
        }
        groups = {log.steppers(each) | log.owners[at] for at, each in enumerate(log.passes) if each.stale_steps}
        for _ in groups:
            parties = parties.union(*(group for group in groups if group & parties))
        return frozenset(parties)

    def _stale_passes(self, context: FixContext) -> list[int]:
        log = log_of(context)
        return [at for at, each in enumerate(log.passes) if log.steppers(each) & self._parties and log.owners[at]]

    def _staleness(self, context: FixContext) -> int:
        passes = log_of(context).passes
        return sum(len(passes[at].stale_steps) * len(passes[at].stale_forward) for at in self._stale_passes(context))

    def _require_clear_owners(self) -> None:
        original, log = self._original, log_of(self._original)
        stale = [each for each in log.passes if log.steppers(each) & self._parties]
        if any(each.is_carried for each in stale):
            raise NoEdit(CARRIED)
        if not self._stale_passes(original):
            if stale:
                raise NoEdit(
                    f"no optimizer steps on the gradient from {original.place(stale[0].stack[-1])} in these runs"
                )
            if original.run.error:
                raise NoEdit(f"with its weights held, the program fails with {original.run.error}")
            raise NoEdit(
                "the step is not that of a `torch.optim` optimizer, or depends on what training has done so far"
            )
        for step, at, _ in log.borrowed(self._parties):
            where, source = original.place(step.stack[-1]), original.place(log.passes[at].stack[-1])
            has_own = any(step.optimizer in log.owners[each] for each in step.sources)
            if not has_own or sum(each.passes_before == step.passes_before for each in log.steps) > 1:
                raise NoEdit(f"the step at {where} also uses the gradient from {source}, and that may be meant")

    def _passes_to_restrict(self, log: TrainingLog) -> list[int]:
        if self._recording.keeps_graphs:  # `inputs=` also keeps a backward call from freeing the other's graph
            return spilling(log, (at for at, owners in enumerate(log.owners) if owners & self._parties))
        return [at for _, at, _ in log.borrowed(self._parties)]

    def _reference(self, *, repeats_forward: bool = False, repeat: int = 0) -> FixContext:
        """The original, in which no optimizer gets the gradient of another's loss."""
        log = log_of(self._original)
        withheld: defaultdict[int, frozenset[int]] = defaultdict(frozenset)
        for _, at, weights in log.borrowed(self._parties):
            withheld[at] |= weights
        recording = replace(self._recording, withheld=tuple(withheld.items()), repeats_forward=repeats_forward)
        why = "the same again, to see that it repeats" if repeat else "the original, with each loss on its own"
        return self._run(self._context, [], why, recording, repeat)

    def _compare(self, edit: FixContext) -> tuple[list[str], list[str]]:
        """What was checked, and what else the edit changes."""
        reference, log = self._reference(), log_of(self._original)
        stale = self._stale_passes(self._original)
        if not log.owners[stale[0]] <= {step.optimizer for step in log_of(edit).steps}:
            raise NoEdit("the runs end before the later optimizer's first step; allow more `--steps`")
        notes = list(proof.side_effects(reference, edit, frozenset().union(*(log.owners[at] for at in stale))))
        for step, at, _ in log.borrowed(self._parties):
            where, source = (self._original.place(each.stack[-1]) for each in (step, log.passes[at]))
            notes.append(f"the step at {where} no longer gets the gradient from {source} on top of its own")
        held, is_repeated = "the weights", bool(proof.difference_in_steps(reference, edit))
        if is_repeated:
            if proof.difference_in_steps(reference, self._reference(repeat=1)):
                raise NoEdit("two runs of the same program, with the same seeds, differ")
            reference = self._reference(repeats_forward=True)
            why = "the edit, with buffers and random numbers held too"
            edit = self._run(edit, [], why, replace(self._recording, repeats_forward=True))
            if found := proof.difference_in_steps(reference, edit):
                raise NoEdit(found)
            held = "weights, buffers and random numbers"
            notes = notes or ["forward passes run in another order, and so meet other random numbers or buffers"]
        if sorted(reference.run.output) != sorted(edit.run.output):
            repeats = [self._reference(repeats_forward=is_repeated, repeat=1).run]
            if found := difference_in_output(reference.run, repeats, edit.run):
                notes.append(f"even with {held} held, {found}")
        steps = counted(min(len(log_of(each).steps) for each in (reference, edit)), "step")
        return [
            f"with {held} held, each optimizer gets the gradient of its own loss in the original ({steps})",
            "in an ordinary run, no step gets a gradient from another loss, or from a graph that is older than a step",
        ], notes


def _called(context: FixContext) -> list[str]:
    """The user's functions that are mentioned anywhere."""
    trees = [code.tree for code in context.codes()]
    words = {word for tree in trees for word in words_in(tree)}
    functions = (each for tree in trees for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))
    return [each.name for each in functions if each.name in words]
