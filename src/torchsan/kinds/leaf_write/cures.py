"""Tells a weight update from a part of the forward pass, and gives the cure for each."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchsan.kinds.leaf_write import Facts, Purpose
from torchsan.operators import Write, operator
from torchsan.syntax.code import Code, code_of
from torchsan.syntax.help import alternatives, help_line, new_tensor_help
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import callee_of, keyword_of, parent_of, scope_of, statement_of
from torchsan.syntax.operands import definition_of, holders_of, target_of
from torchsan.syntax.rebinding import can_rebind
from torchsan.syntax.rewrites import Rewrite, out_of_place, unrecorded
from torchsan.syntax.scopes import variable_of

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
        if self.has_seen_backward and not self.has_graph and not self.is_parameter:
            return "update"
        if self.is_parameter:
            return "computation" if _is_intermediate(write, self.has_graph) else "update"
        if self.has_graph:
            return "computation"
        # Recording these or not makes no difference to the gradient of the elements that they keep.
        is_neutral = self.operation in ("add", "sub", "setitem") or operator(f"{self.operation}_").write is Write.FILL
        return "setup" if is_neutral else "unknown"


def _is_gradient(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "grad"


def _reads_gradient(write: ast.AST) -> bool:
    return any(map(_is_gradient, ast.walk(statement_of(write))))


def _is_intermediate(write: ast.AST, has_graph: bool) -> bool:
    """Whether a variable stands for the parameter and is computed with afterwards: `h = self.start; h += x; f(h)`."""
    holder, scope = next(iter(holders_of(target_of(write))), None), scope_of(write)
    if not isinstance(holder, ast.Name) or not can_rebind(holder, write, is_verified=True):
        return False
    if any(isinstance(statement_of(each), ast.For) for each in variable_of(holder.id, write).bindings):
        return False
    if isinstance(scope, ast.Module) or getattr(scope, "name", None) == "__init__":
        return has_graph
    uses = {statement_of(each) for each in later_reads(holder.id, write)} - {statement_of(write)}
    return any(map(_computes, uses))


def _computes(statement: ast.stmt) -> bool:
    """Initialisers also go on to print a weight, to write to it again, or to store it in a module."""
    if isinstance(statement, ast.Expr):
        return callee_of(statement.value) != "print" and target_of(statement.value) is None
    return not isinstance(statement, ast.Assert) and not (isinstance(statement, ast.Assign) and target_of(statement))


def _is_trained(write: ast.AST) -> bool:
    """Whether the program may need the variable to stay a leaf: it asks for its gradient, or lists it as a weight."""
    holder = next(iter(holders_of(target_of(write))), None)
    if not isinstance(holder, ast.Name):
        return holder is not None
    users = [parent_of(each) for each in variable_of(holder.id, write).reads]
    return any(_is_gradient(each) or callee_of(each) == "grad" or isinstance(each, ast.List) for each in users)


def plain_buffer(code: Code, write: ast.AST) -> Iterator[Rewrite]:
    """A buffer that is filled from trainable values gets its graph from them, and need not be a leaf."""
    holder = next(iter(holders_of(target_of(write))), None)
    made = definition.value if holder and (definition := definition_of(holder, write)) else None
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
    if not _is_trained(write):
        compute = new_tensor_help(write)
        if facts["has_graph"] and not out_of_place(code, write):
            compute = next((help_line(*each, code, write) for each in plain_buffer(code, write)), compute)
    return alternatives(compute, _UPDATE)
