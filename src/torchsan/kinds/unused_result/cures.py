"""Keeps the result or changes the tensor itself, and decides which of the two was meant."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

from torchsan.kinds.unused_result import Facts
from torchsan.kinds.unused_result.operations import FOREACH, LOOK_IN_PLACE, SAME_SHAPE
from torchsan.operators import Write, is_tensor_method, operator
from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.help import alternatives, help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import (
    ancestors,
    callee_of,
    chain_end,
    is_within,
    keyword_of,
    parent_of,
    sign_of,
    statement_of,
)
from torchsan.syntax.operands import holders_of, is_in_place_call, items_of, operands_of, without_data
from torchsan.syntax.rebinding import can_rebind, is_borrowed, other_holder
from torchsan.syntax.rewrites import Rewrite, under_no_grad
from torchsan.syntax.scopes import variable_of
from torchsan.syntax.weights import follows_backward, is_trained

READ = "the unchanged tensor is used here"
KEEP = "keep the result"
_PAIRS_WITH_DIM = "max", "min", "median", "nanmedian"
_CHOICE = "other code holds this tensor too, so decide whether it should see the new values"


@dataclass
class DroppedCall:
    """A call or a binary operation whose result is dropped, with what is known of its tensor.

    It may stand in a chain, as each call of `x.mul(a).add_(b)` does. The cures mend the whole chain.
    """

    node: Any
    operation: str
    is_method: bool
    is_parameter: bool = False
    is_leaf: bool = False
    has_graph: bool = False
    fits: bool = True
    """False if the result is known to have another shape or dtype than the tensor."""
    is_reflected: bool = False

    @property
    def code(self) -> Code:
        return code_of(self.node)

    @property
    def operand(self) -> Any:
        """The expression that gives the tensor. None if that is passed by keyword, or follows a number."""
        if isinstance(self.node, ast.BinOp):
            return None if self.is_reflected or isinstance(self.node.left, ast.Constant) else self.node.left
        if self.is_method:
            return self.node.func.value
        first: Any = next(iter(self.node.args), None)
        is_joined = isinstance(first, ast.List | ast.Tuple) and first.elts and self.operation not in FOREACH
        return first.elts[0] if is_joined else first

    @property
    def tensor(self) -> Any:
        """The same without the in-place calls before this one: `x` in `x.mul_(a).add(b)`."""
        tensor = self.operand
        while is_in_place_call(tensor) and operands_of(tensor):
            tensor = operands_of(tensor)[0]
        return tensor

    @property
    def later_calls(self) -> list[ast.Call]:
        end = chain_end(self.node)
        return [each for each in ancestors(self.node) if isinstance(each, ast.Call) and is_within(each, end)]

    @property
    def facts(self) -> Facts:
        return Facts(
            operation=self.operation,
            is_method=self.is_method,
            is_parameter=self.is_parameter,
            is_leaf=self.is_leaf,
            is_reflected=self.is_reflected,
        )

    @property
    def label(self) -> str:
        is_untouched = self.operand is not None and not isinstance(self.operand, ast.Call)
        return f"`{self.code.quote(self.operand)}` stays as it was" if is_untouched else "nothing keeps this result"


def cures(call: DroppedCall) -> list[Rewrite]:
    """The edits that may be meant, the likeliest first."""
    tensor = call.tensor
    if tensor is None or isinstance(tensor, ast.Starred):
        return []
    keeping, changing = _keep_result(call), _in_place(call) or _copy_back(call)
    if changing and call.is_parameter:
        unrecorded = under_no_grad(call.code, call.node)
        change = Rewrite("change the parameter itself, without recording", unrecorded + changing if unrecorded else [])
    else:
        change = Rewrite("change the tensor itself", changing)
    keep = Rewrite(KEEP, keeping)

    if call.operation in FOREACH:  # a new list would reach none of the tensors' holders
        order = [change]
    elif isinstance(tensor, ast.Subscript) and not _is_view_or_item(tensor):
        # An in-place call alone would change only a copy. An assignment alone would not reach a list item's holders.
        if not picks_elements(tensor) and keeping and (in_place := _in_place(call)):
            keep = Rewrite("change the tensor, and put it back", keeping + in_place)
        order = [keep]
    elif changing and (_is_part_of_an_update(call) or _updates_a_weight(call)):
        order = [change]
    elif isinstance(tensor, ast.Name):
        order = [keep, change]
    else:
        # An attribute may be a parameter or have other holders, unless autograd computed it.
        order = [keep, change] if call.has_graph else [change, keep]
    return [each for each in order if each.changes]


def _is_ambiguous(call: DroppedCall) -> bool:
    """Whether only the author knows if the caller, or another holder of the tensor, is to see the change."""
    tensor = call.tensor
    if not isinstance(tensor, ast.Name) or call.has_graph or len(cures(call)) < 2 or not _in_place(call):
        return False
    # Hardly anyone expects `F.relu(x)` to change the caller's tensor.
    return is_borrowed(tensor, call.node) if call.is_method else other_holder(tensor, call.node) is not None


def _is_trained_variable(call: DroppedCall) -> bool:
    """Whether `x = x.clamp(0, 1)` would take the variable away from the leaf that gets the gradient."""
    return call.is_leaf and isinstance(call.tensor, ast.Name) and is_trained(call.tensor)


def _updates_a_weight(call: DroppedCall) -> bool:
    return _is_trained_variable(call) and (not call.is_parameter or follows_backward(call.tensor, call.node))


def help_for(call: DroppedCall) -> list[str]:
    rewrites = cures(call)
    lines = [help_line(*each, call.code, call.node) for each in rewrites]
    if _is_trained_variable(call) and rewrites and rewrites[0].summary == KEEP:
        advice = f"give the result another name, so that `{call.tensor.id}` stays the leaf that gets the gradient"
        return alternatives(advice, *lines[1:])
    if _is_ambiguous(call):
        return [_CHOICE, f"if not, {lines[0]}", f"if so, {lines[1]}"]
    return alternatives(*lines) or ["store the result where the program will read it"]


def help_for_hint(call: DroppedCall) -> list[str]:
    changes = call.code.wrap(statement_of(call.node), "_ = ", "")
    use = "a warm-up or a measurement" if call.operation in LOOK_IN_PLACE else "a warm-up, a test or a check"
    intent = help_line(f"if it is only {use}, say so", changes, call.code, call.node)
    return [intent, *help_for(call)]


def picks_elements(tensor: ast.AST | None) -> bool:
    """Whether the brackets surely index a tensor, and not a list of tensors."""
    if not isinstance(tensor, ast.Subscript):
        return False
    parts = items_of(tensor.slice)
    is_sliced = len(parts) > 1 and any(isinstance(each, ast.Slice) for each in parts)
    return is_sliced or any(isinstance(each, ast.List | ast.Compare) for each in parts)


def _is_view_or_item(tensor: ast.Subscript) -> bool:
    """Whether the brackets surely make no copy."""

    def is_basic(part: ast.expr) -> bool:
        if isinstance(part, ast.Name):
            variable = variable_of(part.id, part)
            return 0 < len(variable.bindings_that(_counts_in_a_range)) == len(variable.bindings)
        return isinstance(getattr(part, "operand", part), ast.Slice | ast.Constant)

    return all(map(is_basic, items_of(tensor.slice)))


def _counts_in_a_range(binding: ast.AST) -> bool:
    return callee_of(getattr(parent_of(binding), "iter", None)) == "range"


def _is_part_of_an_update(call: DroppedCall) -> bool:
    """Whether another call of the chain has its underscore, which shows that the tensor was meant to change."""
    return call.tensor is not call.operand or any(map(is_in_place_call, call.later_calls))


def _keep_result(call: DroppedCall) -> list[Change]:
    """`x = x.add(1)`."""
    tensor, end = call.tensor, chain_end(call.node)
    holders = holders_of(tensor)
    if not holders or not isinstance(parent_of(end), ast.Expr) or _may_give_several(call):
        return []
    if call.operation == "where" and not call.is_method:
        return []  # its first operand is the mask
    is_variable = isinstance(tensor, ast.Name)  # `_is_ambiguous` asks whether others hold it too
    if (is_variable and not can_rebind(tensor, call.node, is_verified=True)) or (call.is_parameter and not is_variable):
        return []
    is_filled = isinstance(tensor, ast.Subscript) and _changes_only_values(call)  # a part of a tensor keeps its shape
    if without_data(tensor) not in holders and not is_filled:
        return []
    part = ".values" if operator(call.operation).returns_tuple else ""  # of `sort`
    return call.code.wrap(end, f"{call.code.text(tensor)} = ", part)


def _may_give_several(call: DroppedCall) -> bool:
    """Whether only the author knows which of its results was wanted. Of `sort`, that is the values."""
    asks_for_more = any(
        (each.arg or "").startswith(("return_", "as_tuple")) for each in getattr(call.node, "keywords", ())
    )
    returns_tuple = operator(call.operation).returns_tuple and call.operation != "sort"
    return returns_tuple or asks_for_more or call.operation in _PAIRS_WITH_DIM


def _changes_only_values(call: DroppedCall) -> bool:
    return call.fits and (operator(call.operation).write is Write.UPDATE or call.operation in SAME_SHAPE)


def _in_place(call: DroppedCall) -> list[Change]:
    """`x.add_(1).mul_(2)` for `x.add(1).mul(2)` and for `torch.add(x, 1).mul(2)`."""
    code, node, name = call.code, call.node, f"{call.operation}_"
    if not call.fits:
        return []
    if isinstance(node, ast.BinOp):
        is_statement = isinstance(parent_of(node), ast.Expr) and holders_of(node.left)[-1:] == [node.left]
        update = f"{code.text(node.left)} {sign_of(node.op)}= {code.text(node.right)}"
        return code.replace(node, update) if is_statement else []
    later = [each for each in call.later_calls if not is_in_place_call(each)]
    if not all(operator(callee_of(each) or "").write is Write.UPDATE for each in (node, *later)):
        return []
    if call.is_method:
        changes = code.rename(node, name)
    elif not _is_torch_function(call) or keyword_of(node, "inplace"):
        return []
    elif is_tensor_method(name):
        changes = code.replace(node, f"{code.tight(call.operand)}.{name}({code.arguments(node, skip=1)})")
    elif isinstance(node.func, ast.Attribute) and (
        call.operation in FOREACH or "F" in operator(name).in_place_namespaces
    ):
        changes = code.rename(node, name)
    else:
        return []
    return changes + [change for each in later for change in code.rename(each, f"{callee_of(each)}_")]


def _is_torch_function(call: DroppedCall) -> bool:
    """False for a layer, whose options are out of sight."""
    return (qualified_name(call.node.func) or "").startswith("torch.")


def _copy_back(call: DroppedCall) -> list[Change]:
    """`x.copy_(F.normalize(x))`, for a call that has no in-place form."""
    if not _changes_only_values(call) or call.later_calls or call.has_graph or not holders_of(call.operand):
        return []
    if call.operation in FOREACH:
        return []
    return call.code.wrap(call.node, f"{call.code.tight(call.operand)}.copy_(", ")")
