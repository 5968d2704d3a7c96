"""Finds writes to a saved tensor that autograd does not notice."""

from torchsan.kinds.untracked_write import KIND
from torchsan.lint.events import ChangedSave
from torchsan.lint.rule import Rule, related, saved_and_needed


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
        alias, way = untracked
        advice = "move the write after backward"
        if alias.node is not write.point.node:
            copy = "copy" if write.target.is_array and "from_numpy" not in alias.quote() else "clone"
            advice += f", or let them share nothing: `{alias.quote()}.{copy}()`"
        also = saved_and_needed(change) + related("created", "this shares the saved tensor's memory", alias)
        message = "this write changes a saved tensor unnoticed, so backward computes a wrong gradient"
        self.found(write.point, f"{way} hides it from autograd's check", message=message, also=also, help=[advice])


RULES = [UntrackedWrite]
