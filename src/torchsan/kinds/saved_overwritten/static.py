"""Finds writes to a tensor that backward still needs."""

import ast

from torchsan.kinds.saved_overwritten import KIND
from torchsan.lint.events import ChangedSave
from torchsan.lint.rule import Rule, related, saved_and_needed
from torchsan.lint.write_help import out_of_place_help


class SavedOverwritten(Rule):
    """Reports the write at which backward raises, unless it is an optimizer's step."""

    kind = KIND
    triggers = ("backward(",)

    def on_changed_save(self, change: ChangedSave) -> None:
        write, saved, save = change.counted, change.node.point, change.save
        if write is None or write.operation == "step":
            return
        also, help = saved_and_needed(change), []
        if write.layer:
            also += related("created", "this layer works in place", write.layer.made)
            help.append(f"give this one {write.layer.layer} `inplace=False`")
        elif rewritten := out_of_place_help(write.point, "if no alias is meant to see the write, make a new tensor"):
            help.append(rewritten)
        is_used = saved.node is not write.point.node and not isinstance(saved.statement, ast.Expr)
        if save.what == "result" and isinstance(saved.node, ast.Call) and is_used:
            help.append(f"let {save.operation} keep its own copy: `{saved.code.quote_operand(saved.node)}.clone()`")
        elif not help:
            help.append(f"give {save.operation} its own copy of the {save.what}, with `.clone()`")
        help[1:] = [f"or {line}" for line in help[1:]]
        help.append("or keep the line as it is, inside `with torchsan.protect():`")
        message = "this write changes a tensor that backward still needs"
        self.found(write.point, "overwrites it in place", message=message, also=also, help=help)


RULES = [SavedOverwritten]
