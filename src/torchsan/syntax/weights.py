"""What the source shows of a variable that holds a leaf which requires grad."""

from __future__ import annotations

import ast

from torchsan.operators import operator
from torchsan.syntax.nodes import callee_of, end_of, own_nodes, parent_of, scope_of, start_of
from torchsan.syntax.operands import assigned_value
from torchsan.syntax.scopes import variable_of


def is_gradient(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "grad"


def is_trained(name: ast.Name) -> bool:
    """Whether the variable may have to stay a leaf: the program asks for its gradient, or lists it as a weight."""
    variable = variable_of(name.id, name)
    if not variable.bindings:  # it comes from another cell, which may have made an optimizer too
        return True
    users = [parent_of(each) for each in variable.reads]
    return any(is_gradient(each) or callee_of(each) == "grad" or _is_list_of_weights(each) for each in users)


def _is_list_of_weights(node: ast.AST) -> bool:
    """Not the list in `torch.cat([x, h])`."""
    return isinstance(node, ast.List) and not operator(callee_of(parent_of(node)) or "").namespaces


def follows_backward(holder: ast.expr, node: ast.AST) -> bool:
    """Whether this function computes gradients between its last assignment to the holder and the node."""
    made = assigned_value(holder, node)
    passes = (each for each in own_nodes(scope_of(node)) if callee_of(each) in ("backward", "grad"))
    return any((end_of(made) if made else (0, 0)) < start_of(each) < start_of(node) for each in passes)
