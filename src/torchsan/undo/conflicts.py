"""Backward has asked for a saved tensor that is no longer what it was."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from torchsan.trace import events
from torchsan.trace.bus import Broadcast, Subscriber
from torchsan.trace.dispatch_mode import MODE_SENSITIVE_TANGENTS
from torchsan.trace.private import operation_of, running_node
from torchsan.trace.sites import CallSite, here
from torchsan.undo.log import Cause
from torchsan.undo.save import Save, WatchedSave

CHECKPOINT = "checkpoint"


@dataclass(slots=True)
class Conflict:
    """A saved tensor that changed before backward used it, with the write to blame and what follows from it.

    With `error`, backward is about to raise. With `changed`, it uses wrong values. With neither, they were restored.
    """

    save: Save
    cause: Cause | None
    """The first write to the saved elements, if one was seen."""
    error: Exception | None = None
    """What is about to be raised."""
    changed: Tensor | None = None
    """Which elements differ, where backward is about to use them regardless."""
    is_recomputed: bool = False
    """Whether a checkpoint's second run saved it."""
    kept_in: str | None = None
    """Where backward finds a tensor that autograd never saved: `CHECKPOINT`, or an expression such as `ctx.x`."""

    @property
    def saver(self) -> str:
        """The operation that saved it, in the user's words."""
        node = running_node()
        name = self.save.operation or (operation_of(node.name()) if node else "an operation")
        return _OPERATORS.get(name.strip("_"), name.strip("_"))

    @property
    def is_result(self) -> bool:
        """Whether the saving operation made the tensor, rather than got it."""
        is_newest = isinstance(self.save, WatchedSave) and self.save.is_newest
        return self.save.output is not None and (self.save.operation is not None or is_newest)

    @property
    def is_in_tangent_formula(self) -> bool:
        """Whether it is the exponential that PyTorch's forward-mode formula for `softmax` and its like overwrites."""
        node = running_node()
        return self.saver in MODE_SENSITIVE_TANGENTS and node is not None and operation_of(node.name()) == "exp"

    @property
    def needed_at(self) -> CallSite:
        outermost = [backward for backward in events.backwards if backward.is_outermost]
        return outermost[-1].site if outermost else here()


def cures(kept_in: str) -> list[str]:
    """What to do about a change to a tensor that autograd never saved."""
    if kept_in != CHECKPOINT:
        return [f"keep a `.clone()` of the tensor in `{kept_in}`", "or move the write to after backward"]
    return [
        "clone the tensor outside the checkpointed function, and have the function take that copy as an argument, "
        "as in `checkpoint(function, x, tensor.clone())`",
        "or move the write to after backward, and out of the function",
    ]


_OPERATORS = {"getitem": "indexing", "setitem": "indexing", "rdiv": "div", "rpow": "pow", "ipow": "pow"}


class ConflictListener(Subscriber):
    """Is told each time that backward asks for a saved tensor that has changed."""

    def on_conflict(self, conflict: Conflict) -> None: ...


ON_CONFLICT = Broadcast(ConflictListener.on_conflict)
