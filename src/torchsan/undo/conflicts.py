"""Backward has asked for a saved tensor that is no longer what it was."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from torchsan.trace import events
from torchsan.trace.bus import Broadcast, Subscriber
from torchsan.trace.dispatch_mode import MODE_SENSITIVE_TANGENTS
from torchsan.trace.private import operation_of, running_node
from torchsan.trace.sites import CallSite, here
from torchsan.undo.log import Cause
from torchsan.undo.save import Save, WatchedSave

CHECKPOINT = "checkpoint"
_TANGENT_FORMULAS = {"exp": "softmax", "sgn": "norm"}
"""By the operation whose result they overwrite."""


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
    def tangent_formula(self) -> str | None:
        """`softmax` or `norm`, if PyTorch's forward-mode formula for such a function has overwritten its own save."""
        node = running_node()
        inner = operation_of(node.name()) if node else ""
        if inner not in _TANGENT_FORMULAS or self.saver == inner:
            return None
        if self.cause is None:  # the portable way does not trace these calls
            is_own_write = self.saver in MODE_SENSITIVE_TANGENTS
        else:
            is_pytorchs = any(hasattr(each, self.save.operation or "") for each in (torch.ops.aten, functional))
            is_own_write = is_pytorchs and self.cause.site == self.save.site
        return _TANGENT_FORMULAS[inner] if is_own_write else None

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
