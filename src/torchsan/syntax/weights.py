"""What the source shows of a variable that holds a leaf which requires grad."""

from __future__ import annotations

import ast

from torchsan.operators import operator
from torchsan.syntax.index import own_nodes_with
from torchsan.syntax.nodes import callee_of, end_of, parent_of, scope_of, start_of
from torchsan.syntax.operands import assigned_value
from torchsan.syntax.scopes import variable_of


def is_gradient(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "grad"


def is_trained(name: ast.Name) -> bool:
    """Whether the variable may have to stay a leaf: the program asks for its gradient, or lists it as a weight."""
    variable = variable_of(name.id, name)
    if not variable.bindings:  # it comes from another cell, which may have made an optimizer too
        return True
    return bool(variable.reads_that(_treats_as_weight))


def _treats_as_weight(read: ast.Name) -> bool:
    user = parent_of(read)
    return is_gradient(user) or callee_of(user) == "grad" or _is_list_of_weights(user)


def _is_list_of_weights(node: ast.AST) -> bool:
    """Not the list in `torch.cat([x, h])`."""
    return isinstance(node, ast.List) and not operator(callee_of(parent_of(node)) or "").namespaces


def follows_backward(holder: ast.expr, node: ast.AST) -> bool:
    """Whether this function computes gradients between its last assignment to the holder and the node."""
    made = assigned_value(holder, node)
    last = next(own_nodes_with(scope_of(node), _computes_gradients).before(start_of(node)), None)
    return last is not None and (end_of(made) if made else (0, 0)) < start_of(last)


def _computes_gradients(node: ast.AST) -> bool:
    return callee_of(node) in ("backward", "grad")
