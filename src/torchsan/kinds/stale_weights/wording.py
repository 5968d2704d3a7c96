"""What `run` and `check` both say of a step that comes too early."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

FORWARD = "this forward pass ran before the step"
CALLS_THE_STEP = "this call takes the step"
_CHOOSE = "the two cures are different algorithms; `torchsan fix` shows each as an edit, and `--choose` applies one"


@dataclass(frozen=True)
class WrongOrder:
    """A forward pass, a step and a backward, in the program's own words. What is not known is empty."""

    forward: str = ""
    step: str = ""
    backward: str = ""
    stepped: str = ""
    """The modules that the step trains."""
    has_one_optimizer: bool = False
    """Whether the backward reaches only weights of the step."""
    is_carried: bool = False
    """Whether the graph is from an earlier iteration of the same loop."""

    def help(self) -> list[str]:
        """Each is another algorithm, so none gives code."""
        forward, step = _quoted(self.forward, "the later loss's forward pass"), _quoted(self.step, "the step")
        backward = _quoted(self.backward, "the later backward")
        if self.is_carried:
            return [
                f"{forward} ran in an earlier iteration; after {step}, `.detach()` what carries its result over, "
                "such as a hidden state",
                "or add up the losses of those iterations, and then call backward and step once",
            ]
        recompute = f"recompute: run {forward}, and what uses its result, after {step}, on the new weights"
        if self.has_one_optimizer:
            return [recompute, f"or simultaneous: run {backward} before {step}, on the old weights"]
        return [
            recompute,
            "or simultaneous: run every backward before any step, each with `inputs=` set to its own optimizer's "
            f"parameters; without that, {backward} adds to the gradients of {self.stepped or 'the stepped weights'}",
        ]

    def notes(self) -> list[str]:
        return [] if self.is_carried else [_CHOOSE]


def first_call_apart(step: Sequence[T], backward: Sequence[T]) -> T | None:
    """Of the calls that led to the step, the outermost that did not lead to the backward. Both are innermost first."""
    pairs = zip(reversed(step), reversed(backward), strict=False)
    return next((own for own, other in pairs if own != other), None)


def _quoted(source: str, otherwise: str) -> str:
    return f"`{source}`" if source and "`" not in source and not source.endswith(tuple("([{,")) else otherwise
