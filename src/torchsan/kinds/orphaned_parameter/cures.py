"""Rewrites that put parameters where an optimizer finds them."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.kinds.orphaned_parameter import Facts
from torchsan.operators.families import CONVERSIONS
from torchsan.syntax.code import Code, code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import uses_of_attribute
from torchsan.syntax.nodes import (
    block_of,
    callee_of,
    class_of,
    end_of,
    keyword_of,
    names_in,
    parent_of,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import makes_parameter
from torchsan.syntax.rewrites import Rewrite
from torchsan.syntax.scopes import is_self, variable_of

_METHODS_OF_CONTAINERS = {
    "List": frozenset({"append", "extend"}),
    "Dict": frozenset({"items", "keys", "values", "update"}),
}
"""Those that torch.nn's containers have too."""


def help_for(node: ast.AST | None, facts: Facts) -> str:
    """For a container or a converted parameter, given the call that made the parameters."""
    if node is None:
        return _advice(facts)
    return help_line(*register(code_of(node), node, facts), code_of(node), node)


def register(code: Code, node: ast.AST, facts: Facts) -> Rewrite:
    """Make the module's attribute one that `parameters()` looks into."""
    advice, assignment = _advice(facts), _only_assignment(node, facts["attribute"])
    if assignment is None:
        return Rewrite(advice, [])
    value = assignment.value
    if facts["cause"] == "converted":
        if not makes_parameter(node) or not isinstance(node, ast.Call) or len(node.args) != 1:
            return Rewrite(advice, [])
        return Rewrite(advice, _wrap_last(code, node, value))
    container = facts.get("container")
    if container is None or not _can_be_wrapped(assignment, container):
        return Rewrite(advice, [])
    nn, imports = _spelling_of_nn(code, assignment)
    if _is_empty(value):
        return Rewrite(advice, imports + code.replace(value, f"{nn}.{container}()"))
    is_bare_tuple = isinstance(value, ast.Tuple) and code.source.text_of(value)[0] != "("
    opening, closing = ("([", "])") if is_bare_tuple else ("(", ")")
    return Rewrite(advice, imports + code.wrap(value, f"{nn}.{container}{opening}", closing))


def _advice(facts: Facts) -> str:
    if facts["cause"] == "converted":
        return "wrap the final tensor in `nn.Parameter`"
    if "container" in facts:
        return f"keep them in an `nn.{facts['container']}`"
    return "keep them in an `nn.ModuleList`, or in an `nn.ModuleDict` with strings as keys, at each level"


def _only_assignment(node: ast.AST, attribute: str) -> Any:
    uses = uses_of_attribute(attribute, class_of(node) or ast.Pass())
    statements = [parent_of(each) for each in uses if isinstance(each.ctx, ast.Store) and is_self(each.value)]
    plain = [each for each in statements if not isinstance(each, ast.AugAssign)]
    if len(plain) != 1 or not isinstance(plain[0], ast.Assign | ast.AnnAssign) or plain[0].value is None:
        return None
    return plain[0] if len(getattr(plain[0], "targets", [None])) == 1 else None


def _wrap_last(code: Code, call: ast.Call, value: ast.expr) -> list[Any]:
    """`nn.Parameter(x).to(device)` becomes `nn.Parameter(x.to(device))`."""
    outer: Any = call
    while outer is not value:
        outer = parent_of(parent_of(outer))
        if callee_of(outer) not in CONVERSIONS or start_of(outer) != start_of(call):
            return []
    conversions = code.source.text[code.source.span(call)[1] : code.source.span(value)[1]]
    if not conversions.startswith("."):
        return []
    arguments = [code.tight(call.args[0]) + conversions, *map(code.text, call.keywords)]
    return code.replace(value, f"{code.text(call.func)}({', '.join(arguments)})")


def _is_empty(value: ast.expr) -> bool:
    return ast.unparse(value) in ("[]", "{}", "list()", "dict()")


def _can_be_wrapped(assignment: Any, container: str) -> bool:
    value, target = assignment.value, getattr(assignment, "target", None) or assignment.targets[0]
    if container == "ParameterDict" and not _is_empty(value):  # it would sort the keys
        return False
    if isinstance(value, ast.Name):
        variable = variable_of(value.id, value)
        if variable.scope is not scope_of(value) or any(start_of(each) > end_of(value) for each in variable.reads):
            return False  # the new container would miss what is added to the old one
    elif isinstance(value, ast.Call) and callee_of(value) not in ("list", "tuple", "dict") and container[-4:] == "Dict":
        return False  # such as a defaultdict
    for use in uses_of_attribute(target.attr, code_of(assignment).tree):
        user = parent_of(use)
        if isinstance(user, ast.Attribute) and user.attr not in _METHODS_OF_CONTAINERS[container[-4:]]:
            return False
        if isinstance(user, ast.BinOp | ast.Compare) and container[-4:] == "List":
            return False
    return True


def _spelling_of_nn(code: Code, near: ast.AST) -> tuple[str, list[Any]]:
    spelt = (each for each in ast.walk(class_of(near) or near) if qualified_name(each) == "torch.nn")
    if known := next(spelt, None):
        return code.text(known), []
    torch, imports = code.module("torch")
    return f"{torch}.nn", imports


def build_later(code: Code, built: ast.AST, made: ast.AST) -> Rewrite:
    """Move the statement that builds an optimizer below the one that makes the parameters."""
    advice, first, last = "build the optimizer after the parameters are made", statement_of(built), statement_of(made)
    block = block_of(first)
    is_optimizer = (qualified_name(getattr(built, "func", None)) or "").startswith("torch.optim.")
    if not is_optimizer or not isinstance(first, ast.Assign) or first.value is not built or last not in block:
        return Rewrite(advice, [])
    between = block[block.index(first) + 1 : block.index(last) + 1]
    given, target = next(iter(getattr(built, "args", ())), None) or keyword_of(built, "params"), first.targets[0]
    if not between or not given or callee_of(given) != "parameters" or not isinstance(target, ast.Name):
        return Rewrite(advice, [])
    # A function may reach the optimizer by its global name, so only the last statement may call one.
    nodes = [node for each in between for node in ast.walk(each)]
    rebound = {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    options = names_in(first.value) - names_in(given)
    is_used = any(target.id in names_in(each) for each in between)
    if is_used or rebound & options or any(callee_of(node) for each in between[:-1] for node in ast.walk(each)):
        return Rewrite(advice, [])
    return Rewrite(advice, code.remove(first) + code.after(last, code.text(first)))
