"""Finds writes to a saved tensor that autograd does not notice."""

import ast
from typing import Any

from torchsan.kinds.saved_overwritten.cures import WRITE_LATER, help_for, with_protect
from torchsan.kinds.saved_overwritten.static import overwrite_of, places_of
from torchsan.kinds.stale_weights.wording import WrongOrder
from torchsan.kinds.untracked_write import KIND, cures
from torchsan.lint.events import ChangedSave
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import Const, InPlaceOp, Tensor
from torchsan.syntax.nodes import same
from torchsan.syntax.operands import target_of

# Done twice with the same arguments, these change nothing the second time. The table of operators has no such column.
LIMITS = frozenset({"abs", "ceil", "clamp", "clamp_max", "clamp_min", "clip", "floor", "nan_to_num", "relu", "renorm"})
LIMITS |= {"round", "sign", "tril", "triu", "trunc"}
FILLS = frozenset({"fill", "fill_diagonal", "index_fill", "masked_fill", "zero"})


class UntrackedWrite(Rule):
    """Reports a write that reaches a saved tensor through `.data`, NumPy or a fused step."""

    kind = KIND
    triggers = ("backward(",)

    def on_changed_save(self, change: ChangedSave) -> None:
        write, saved = change.writes[0], change.save.tensor
        untracked = write.target.untracked or saved.untracked
        if change.counted or not untracked:
            return
        # A second write may undo the first, and two partial views may share nothing.
        is_single = len({each.point.statement for each in change.writes}) == 1
        if not is_single or write.operation == "copy" or (write.is_partial and saved.is_partial):
            return
        overwrite, (alias, way) = overwrite_of(change, write), untracked
        before_save = saved.storage.writes[: change.save.version]
        is_repeat = bool(before_save) and same(before_save[-1].point.node, write.point.node)
        if is_repeat and _changes_nothing_when_repeated(write):
            return
        is_hint = is_repeat and _may_change_nothing_when_repeated(write)
        if is_hint:
            helps = ["if it is meant to act once for each step, move it out of the loop, before the first forward pass"]
        elif cures.is_step(overwrite):
            helps = WrongOrder().help()
        elif overwrite.is_weight:
            helps = with_protect(help_for(overwrite))
        elif overwrite.is_array and alias.source is write.point.source:
            helps = cures.help_for_array(overwrite, alias.node)
        else:
            helps = with_protect([*help_for(overwrite), f"or {WRITE_LATER}"])
        also = places_of(change) + related("created", cures.SHARED_HERE, alias)
        label = f"{way} hides it from autograd's check"
        self.found(write.point, label, facts=overwrite.facts, also=also, help=helps, is_hint=is_hint)


def _changes_nothing_when_repeated(write: InPlaceOp) -> bool:
    """True for `clamp_(0, 1)` and `w.data[0] = 0`, whose arguments are all literals."""
    node: Any = write.point.node
    if isinstance(node, ast.Call):
        arguments = [*node.args, *(each.value for each in node.keywords)]
    else:
        arguments = [getattr(node, "value", node), getattr(target_of(node), "slice", node)]
    has_variable = any(isinstance(each, ast.Name) for argument in arguments for each in ast.walk(argument))
    return not has_variable and (write.operation in LIMITS | FILLS or isinstance(node, ast.Assign))


def _may_change_nothing_when_repeated(write: InPlaceOp) -> bool:
    """True also for bounds or a mask in a variable, and for a product with a tensor, which may be a mask or a norm."""
    node = write.point.node
    if isinstance(node, ast.Assign):
        return isinstance(node.value, ast.Constant)
    if write.operation in ("mul", "div"):
        return any(isinstance(each, Tensor) for each in write.sources)
    is_constant = all(isinstance(each, Const | Tensor) for each in write.sources)
    return write.operation in LIMITS or (write.operation in FILLS and is_constant)


RULES = [UntrackedWrite]
