"""Chooses the line to blame and words the finding, alike for `run` and `check`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from torchsan.findings.finding import Related, Role
from torchsan.kinds.stale_graph import Facts, Nesting, cures
from torchsan.syntax.code import code_of
from torchsan.syntax.help import alternatives, help_line, quote
from torchsan.syntax.nodes import is_within, loops_around, scope_of, start_of, statement_of

Place = TypeVar("Place")

_RECOMPUTE = "compute it again for each backward, if gradients should reach what made it"
_ONE_BACKWARD = "add the losses and call backward once"
_DETACH_SHARED = "`.detach()` the shared tensor in the loss that should not train what made it"
_RETAIN = "pass `retain_graph=True` to the first backward, if both should train it and no step comes between"


@dataclass
class Reuse(Generic[Place]):
    """How a freed graph came to be needed again. A place is a call site for `run`, and a program point for `check`."""

    made: Place | None
    """Where the old tensor was computed."""
    used: Place | None
    """Where it was computed with after its graph was freed, if it was."""
    freed: Place | None
    """The backward that freed it. None if that is `needed` itself, in an earlier round."""
    needed: Place
    is_used_once_a_round: bool
    states: Mapping[str, Nesting]
    node_of: Callable[[Place], ast.AST | None]

    @property
    def facts(self) -> Facts:
        return Facts(is_carried=self.used is not None, states=dict(self.states))

    def blamed(self) -> tuple[Place, str]:
        """The line to change, and its label."""
        if self.used is None:
            return self.needed, "the second backward through the same operations"
        if self.made is not None and self._is_made_once():
            return self.made, "computed once, but each round's backward needs its graph"
        return self.used, "the new graph joins the freed one here"

    def others(self, related: Callable[[Role, str, Place | None], list[Related]]) -> list[Related]:
        if self.used is None:
            shared = related("created", "both losses depend on this", self.made)
            return related("needed", "this backward freed their graph", self.freed) + shared
        if self._is_made_once():
            also = related("read", "used in every round, here", self.used)
        else:
            also = related("created", "the old tensor was made here", self.made)
        if self.freed is None:
            return also + related("needed", "this frees the graph, and needs it in the next round", self.needed)
        also += related("needed", "this backward freed the graph", self.freed)
        return also + related("needed", "and this one needs it again", self.needed)

    def help(self) -> list[str]:
        if self.used is None or self.freed is not None:
            return alternatives(_ONE_BACKWARD, _DETACH_SHARED, _RETAIN)
        if self._is_made_once():
            return alternatives(_RECOMPUTE, "compute it under `torch.no_grad()`, if they should not")
        used, backward = self.node_of(self.used), self.node_of(self.needed)
        if backward and (sums := cures.summed_losses(backward)):
            advice = f"set `{quote(sums[0])}` to zero after each backward"
            return alternatives(advice, "call backward once, after the loop")
        if backward and (weights := cures.replaced_weights(backward)):
            return [f"give the result another name, so that `{quote(weights[0])}` stays the tensor that is trained"]
        cut = self._cut(used, backward) if used and backward else None
        return alternatives(cut or "carry over only the values, with `.detach()`, after each backward", _RECOMPUTE)

    def _cut(self, used: ast.AST, backward: ast.AST) -> str | None:
        """Code for a state that the blamed statement reads: itself, or as an argument of its function."""
        statement, is_in_callee = [statement_of(used)], scope_of(used) is not scope_of(backward)
        attributes = [each for each in cures.attributes_carried_by(used) if cures.mentions(each, statement)]
        if is_in_callee and attributes:
            # If the function runs several times a round, a cut in it would also part the steps of one round.
            if self.is_used_once_a_round and len(attributes) == 1 and cures.is_surely_tensor(attributes[0], used):
                code = code_of(used)
                return help_line(*cures.detach_on_entry(code, attributes[0], [], is_guarded=True), code, used)
            return None
        readers = cures.calls_in_loop(backward) if is_in_callee else statement
        states = [each for each in cures.carried_by_loop(backward) if ast.unparse(each) in self.states]
        if not any(cures.mentions(each, readers) for each in states):
            return None
        code = code_of(backward)
        return next((help_line(*each, code, used) for each in cures.detach_after(code, backward, self.states)), None)

    def _is_made_once(self) -> bool:
        """Whether the old tensor was computed ahead of the loop that uses it."""
        if self.made is None or self.used is None or self.freed is not None:
            return False
        made, used = self.node_of(self.made), self.node_of(self.used)
        if made is None or used is None:
            return False
        scope = scope_of(made)
        if scope is not scope_of(used):
            runs_once = isinstance(scope, ast.Module) or getattr(scope, "name", None) == "__init__"
            return runs_once and not loops_around(made)
        return any(start_of(made) < start_of(loop) and not is_within(made, loop) for loop in loops_around(used)[:1])
