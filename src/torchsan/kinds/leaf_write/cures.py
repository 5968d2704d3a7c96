"""Tells a weight update from a part of the forward pass, and gives the cure for each."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchsan.kinds.leaf_write import Facts, Purpose
from torchsan.operators import Write, operator
from torchsan.syntax.code import Code, code_of
from torchsan.syntax.help import alternatives, help_line, new_tensor_help
from torchsan.syntax.index import own_nodes_with
from torchsan.syntax.liveness import find_later_reads
from torchsan.syntax.nodes import callee_of, keyword_of, loops_around, scope_of, statement_of
from torchsan.syntax.operands import assigned_value, holders_of, target_of
from torchsan.syntax.rebinding import can_rebind, is_borrowed, is_bound_by_loop
from torchsan.syntax.rewrites import Rewrite, out_of_place, unrecorded
from torchsan.syntax.scopes import variable_of
from torchsan.syntax.weights import follows_backward, is_gradient, is_trained

CREATED = "it became a leaf that requires grad here"
_UPDATE = "write under `torch.no_grad()`, to change the leaf itself"


class Circumstances(NamedTuple):
    """What `run` sees of a refused write, and `check` infers. `operation` is a name such as "add" or "setitem"."""

    operation: str
    is_parameter: bool
    is_view: bool
    has_graph: bool
    is_in_forward: bool
    has_seen_backward: bool

    def facts(self, write: ast.AST | None) -> Facts:
        purpose = self._purpose(write)
        return Facts(is_parameter=self.is_parameter, is_view=self.is_view, has_graph=self.has_graph, purpose=purpose)

    def _purpose(self, write: ast.AST | None) -> Purpose:
        if write is None:
            return "unknown"
        if not self.has_graph and _reads_gradient(write):
            return "update"
        if self.is_in_forward:
            return "computation"
        if self.is_parameter and self.operation in ("add", "sub") and _differentiates_gradients(write):
            return "unknown"
        if self.is_parameter:
            return "computation" if _is_intermediate(write, at_top_level=self.has_graph) else "update"
        if self.has_graph:
            return "computation"
        holder = _holder(write)
        if self.has_seen_backward or (holder and follows_backward(holder, write)):
            return "update"
        if isinstance(holder, ast.Name) and is_borrowed(holder, write) and _may_be_repeated(write):
            return "unknown"  # under no_grad, each round would move the leaf further
        # Recording these or not makes no difference to the gradient of the elements that they keep.
        is_neutral = self.operation in ("add", "sub", "setitem") or operator(f"{self.operation}_").write is Write.FILL
        return "setup" if is_neutral else "unknown"


def _reads_gradient(write: ast.AST) -> bool:
    return any(map(is_gradient, ast.walk(statement_of(write))))


def _is_intermediate(write: ast.AST, *, at_top_level: bool) -> bool:
    """Whether a variable stands for the leaf and is computed with afterwards: `h = self.start; h += x; f(h)`.

    A script or a constructor goes on to use its weights anyway, so there the answer is `at_top_level`.
    """
    holder, scope = _holder(write), scope_of(write)
    if not isinstance(holder, ast.Name) or not can_rebind(holder, write, is_verified=True):
        return False
    if variable_of(holder.id, write).bindings_that(is_bound_by_loop):
        return False
    if isinstance(scope, ast.Module) or getattr(scope, "name", None) == "__init__":
        return at_top_level
    return any(statement_of(each) is not statement_of(write) for each in find_later_reads(holder.id, write, _computes))


def _may_be_repeated(write: ast.AST) -> bool:
    """Whether it may be a part of each forward pass, as `points += offset` is in a loss function."""
    return _is_intermediate(write, at_top_level=bool(loops_around(write)))


def _computes(read: ast.Name) -> bool:
    """Initialisers also go on to print a weight, to write to it again, or to store it in a module."""
    statement = statement_of(read)
    if isinstance(statement, ast.Expr):
        return callee_of(statement.value) != "print" and target_of(statement.value) is None
    return not isinstance(statement, ast.Assert) and not (isinstance(statement, ast.Assign) and target_of(statement))


def _holder(write: ast.AST) -> ast.expr | None:
    return next(iter(holders_of(target_of(write))), None)


def _must_stay_a_leaf(write: ast.AST) -> bool:
    holder = _holder(write)
    return is_trained(holder) if isinstance(holder, ast.Name) else holder is not None


def _differentiates_gradients(write: ast.AST) -> bool:
    """As in meta-learning, where a step of the weights is itself a part of the function."""
    return bool(own_nodes_with(scope_of(write), _creates_graph))


def _creates_graph(node: ast.AST) -> bool:
    flag = keyword_of(node, "create_graph")
    return flag is not None and bool(getattr(flag, "value", True))


def plain_buffer(code: Code, write: ast.AST) -> Iterator[Rewrite]:
    """A buffer that is filled from trainable values gets its graph from them, and need not be a leaf."""
    holder = _holder(write)
    made = assigned_value(holder, write) if holder else None
    name = (callee_of(made) or "").removeprefix("new_").removesuffix("_like")
    is_buffer = name in ("empty", "full", "ones", "tensor", "zeros")  # a random tensor is more likely a weight
    if isinstance(made, ast.Call) and is_buffer and keyword_of(made, "requires_grad") is not None:
        yield Rewrite(
            "let the buffer get its graph from what is written to it", code.drop_keyword(made, "requires_grad")
        )


def label_for(facts: Facts) -> str:
    what = "a parameter" if facts["is_parameter"] else "a leaf"
    return f"writes to a view of {what}" if facts["is_view"] else f"writes to {what}"


def help_for(write: ast.AST | None, facts: Facts, module: str | None) -> list[str]:
    """The first line gives code only where the write's purpose is known."""
    compute = "write to a `.clone()` of it, under another name, to differentiate through the change"
    if module and "inplace=True" in module:
        return [new_tensor_help(write, module)]
    if write is None or facts["purpose"] == "unknown":
        return alternatives(_UPDATE, compute)
    code = code_of(write)
    if facts["purpose"] != "computation":
        update = help_line(_UPDATE, unrecorded(code, write), code, write)
        return [update] if _reads_gradient(write) else alternatives(update, compute)
    if not _must_stay_a_leaf(write):
        compute = new_tensor_help(write)
        if facts["has_graph"] and not out_of_place(code, write):
            compute = next((help_line(*each, code, write) for each in plain_buffer(code, write)), compute)
    return alternatives(compute, _UPDATE)
