"""Finds writes to a tensor that backward still needs."""

from torchsan.findings.finding import Related
from torchsan.kinds.saved_overwritten import KIND, NEEDED, Facts, cures, saved_here
from torchsan.lint.events import ChangedSave
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import AstNode, InPlaceOp, ProgramPoint
from torchsan.syntax.help import help_line
from torchsan.syntax.rewrites import inplace_off


class SavedOverwritten(Rule):
    """Reports the write at which backward raises, unless it is a training step."""

    kind = KIND
    triggers = ("backward(",)

    def on_changed_save(self, change: ChangedSave) -> None:
        write = change.counted
        if write is None or is_step(change, write):
            return
        overwrite, also = overwrite_of(change, write), places_of(change)
        if write.layer and (made := write.layer.made):
            also += related("created", "this layer works in place", made)
            advice = cures.build_out_of_place(f"this {write.layer.layer}")
            helps = [help_line(advice, inplace_off(made.code, made.node), made.code, write.point.node)]
        else:
            helps = cures.help_for(overwrite)
        label = "overwrites it in place"
        self.found(write.point, label, facts=overwrite.facts, also=also, help=cures.with_protect(helps))


def places_of(change: ChangedSave) -> list[Related]:
    saved = related("saved", saved_here(change.save.operation, change.save.what), change.node.point)
    needed = "backward through this result needs it" if change.backward.is_assumed else NEEDED
    return saved + related("needed", needed, change.backward.point)


def is_step(change: ChangedSave, write: InPlaceOp) -> bool:
    """Whether it is an optimizer's step, or adds something made of a gradient to a trainable leaf."""
    if write.operation in ("add", "sub", "addcdiv", "addcmul") and change.save.tensor.history.leaf:
        return cures.uses_gradient(_linked_node(write.point))
    return write.operation == "step"


def overwrite_of(change: ChangedSave, write: InPlaceOp) -> cures.Overwrite:
    save, node = change.save, _linked_node(write.point)
    facts = Facts(saver=save.operation, saved_result=save.what == "result", is_step=is_step(change, write))
    is_weight = save.what == "weight" or save.tensor.is_parameter
    saved_at = _linked_node(change.node.point)
    return cures.Overwrite(facts, node, node, saved_at, is_array=write.target.is_array, is_weight=is_weight)


def _linked_node(point: ProgramPoint) -> AstNode:
    point.codes.of(point.source)  # only now do the nodes know their parents
    return point.node


RULES = [SavedOverwritten]
