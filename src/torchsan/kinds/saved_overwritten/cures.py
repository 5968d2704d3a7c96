"""Gives the write or the saving operation a tensor of its own.

A copy for the saving operation keeps the program as it is written. A new tensor for the write is cheaper, and cures
all saves at once, but then no alias sees the write. So `help_for` puts that first only where the source allows it.
"""

import ast
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torchsan.kinds.saved_overwritten import Facts, aliases
from torchsan.kinds.saved_overwritten.aliases import is_operator
from torchsan.operators import operator
from torchsan.syntax import rewrites
from torchsan.syntax.caching import cached
from torchsan.syntax.code import code_of
from torchsan.syntax.help import alternatives, help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import Nodes
from torchsan.syntax.nodes import (
    ancestors,
    block_of,
    callee_of,
    end_of,
    is_within,
    own_nodes,
    parent_of,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import holders_of, operands_of, possible_tensors, target_of, whole_chain
from torchsan.syntax.rewrites import Rewrite
from torchsan.syntax.scopes import variable_of

WITH_INDICES = frozenset({"max", "median", "min", "nanmedian"})
"""These give a tuple only along a dimension, so the table of operators does not say that they do."""
WRITE_LATER = "move the write to after backward"
_WITHOUT_GRAD = frozenset({"torch.no_grad", "torch.inference_mode", "torch.set_grad_enabled"})


class Overwrite(NamedTuple):
    """A changed save, as the source shows it. A node is None where its source is missing."""

    facts: Facts
    marked: Any
    """What the finding points at."""
    write: Any
    """The same node if it is the write itself, and None if it only calls the library that writes."""
    saved_at: Any
    """The operation that saved the tensor, or the call of the layer that did."""
    hook: Any = None
    """A node in the forward hook that made the write, if one did."""
    is_array: bool = False
    """Whether the write goes through a NumPy array."""
    is_weight: bool = False
    """Whether the saved tensor is a parameter. A new tensor in its place would be one that no optimizer has."""

    @property
    def saver(self) -> str:
        return self.facts.get("saver", "the operation")

    @property
    def holder(self) -> Any:
        """The variable or attribute that the write goes through, if it is known."""
        target = target_of(self.write)
        return aliases.base_of(target) if target else None

    @property
    def copy_call(self) -> str:
        return ".copy()" if self.is_array else ".clone()"


def help_for(overwrite: Overwrite) -> list[str]:
    """The help lines, of which the first gives what was most likely meant."""

    def worded(rewrite: Rewrite, node: ast.AST, condition: str = "") -> str:
        return help_line(condition + rewrite.summary, rewrite.changes, code_of(node), overwrite.marked)

    for rewrite in copy_in_the_hook(overwrite):
        return [worded(rewrite, overwrite.hook)]
    copy = _copy_for_the_saver(overwrite)
    for_saver = worded(copy, overwrite.saved_at) if copy.changes else copy.summary
    if overwrite.is_weight:
        for_saver = WRITE_LATER
    write, holder = overwrite.write, overwrite.holder
    new_tensor, is_whole = _new_tensor_for_the_write(overwrite)
    if new_tensor is None or not _is_result_used(overwrite):
        return [for_saver]
    other = aliases.other_user(holder, write)
    if other is None and overwrite.is_weight and aliases.is_view(holder):
        other = "a parameter"
    if other:
        return [
            f"{other} shares this tensor with `{holder.id}`, so decide whether the write is meant for both",
            worded(new_tensor, write, f"if it is only for `{holder.id}`, "),
            f"if it is for both, {for_saver}",
        ]
    if overwrite.is_weight or would_lose_its_graph(overwrite):
        return [for_saver]
    if aliases.is_also_read_through_its_target(write, holder):
        return alternatives(for_saver, worded(new_tensor, write, f"if `{holder.id}` is not meant to change, "))
    condition = "" if aliases.is_new_tensor(holder) else "if no alias is meant to see the write, "
    for_write = worded(new_tensor, write, condition)
    if copy.changes and isinstance(holder, ast.Attribute):  # state that others hold is better left in place
        return alternatives(for_saver, for_write)
    if copy.changes and not is_whole and _is_only_saver(overwrite):
        return [for_saver]
    return alternatives(for_write, for_saver)


def uses_gradient(write: ast.AST | None) -> bool:
    """Whether its statement computes with a `.grad`, as a step by hand does."""
    nodes = ast.walk(statement_of(write)) if write else ()
    return any(isinstance(each, ast.Attribute) and each.attr == "grad" for each in nodes)


def with_protect(lines: list[str]) -> list[str]:
    return [*lines, "or keep the line as it is, inside `with torchsan.protect():`"]


def build_out_of_place(layer: str) -> str:
    return f"build {layer} with `inplace=False`, and leave the other in-place layers as they are"


# A tensor for the write


def _new_tensor_for_the_write(overwrite: Overwrite) -> tuple[Rewrite | None, bool]:
    """The rewrite, and whether it takes the write's place, so that nothing is copied."""
    write, holder = overwrite.write, overwrite.holder
    if write is None or _is_field_of_a_result(holder):
        return None, False
    is_variable = isinstance(target_of(write), ast.Name)  # then `help_for` looks for other holders itself
    if changes := rewrites.out_of_place(code_of(write), write, is_verified=is_variable):
        return Rewrite("make a new tensor instead", changes), True
    is_saved_by_the_write = overwrite.saved_at is not None and is_within(overwrite.saved_at, statement_of(write))
    if is_saved_by_the_write or not isinstance(holder, ast.Name) or _may_be_a_container(overwrite):
        return None, False
    return next(rewrites.writes_to_a_copy(code_of(write), write, overwrite.copy_call, is_verified=True), None), False


def would_lose_its_graph(overwrite: Overwrite) -> bool:
    """Whether the write is in a `no_grad` block, to a tensor from outside it, whose graph a new one would lack."""
    for block in ancestors(overwrite.write):
        callees = (getattr(item.context_expr, "func", None) for item in getattr(block, "items", ()))
        if not _WITHOUT_GRAD.isdisjoint(map(qualified_name, callees)):
            return not any(is_within(each, block) for each in aliases.last_value_of(overwrite.holder))
    return False


def _is_field_of_a_result(holder: Any) -> bool:
    """As `top.indices` is, to which nothing can be assigned."""
    return isinstance(holder, ast.Attribute) and any(map(_may_give_a_tuple, aliases.last_value_of(holder.value)))


def _is_result_used(overwrite: Overwrite) -> bool:
    """Whether the program goes on with what the write made. If not, the write is there for an alias."""
    write, holder = overwrite.write, overwrite.holder
    is_statement = isinstance(write, ast.stmt) or isinstance(parent_of(whole_chain(write)), ast.Expr)
    return not is_statement or not isinstance(holder, ast.Name) or aliases.is_used_after(holder, write)


def _may_be_a_container(overwrite: Overwrite) -> bool:
    """Whether the holder may be a list or a dict, as in `outs[0] += 1`. Only a tensor is written by `outs[0] = 1`."""
    target = target_of(overwrite.write)
    holders = holders_of(target)
    if len(holders) < 2 or (isinstance(overwrite.write, ast.Assign) and holders[1] is target):
        return False
    made_by = [each for each in aliases.last_value_of(overwrite.holder) if isinstance(each, ast.Call)]
    return not any(is_operator(each) and not _may_give_a_tuple(each) for each in made_by)


def _may_give_a_tuple(node: ast.AST) -> bool:
    row = operator(callee_of(node) or "")
    is_unpacked = any(isinstance(each, ast.Tuple | ast.List) for each in getattr(parent_of(node), "targets", ()))
    return row.returns_tuple or row.name in WITH_INDICES or is_unpacked


def _is_none(node: ast.expr | None) -> bool:
    return node is None or (isinstance(node, ast.Constant) and node.value is None)


def copy_in_the_hook(overwrite: Overwrite) -> Iterator[Rewrite]:
    """Let a forward hook work on a copy, and return that. A hook that only rebinds its parameter changes nothing."""
    name, item = overwrite.facts.get("hook_parameter"), overwrite.facts.get("hook_item")
    hook = scope_of(overwrite.hook) if overwrite.hook else None
    if name is None or not isinstance(hook, ast.FunctionDef):
        return
    code, variable = code_of(hook), variable_of(name, overwrite.hook)
    uses = (each for each in hook.body if any(is_within(read, each) for read in variable.reads))
    if (first := next(uses, None)) is None:
        return
    if item is None:
        copy = f"{name}.clone()"
    elif item == 0:
        copy = f"({name}[0].clone(), *{name}[1:])"
    else:
        copy = f"(*{name}[:{item}], {name}[{item}].clone(), *{name}[{item + 1}:])"
    returning = []
    for each in own_nodes(hook):
        if isinstance(each, ast.Return) and _is_none(each.value) and start_of(each) > start_of(overwrite.hook):
            returning += code.replace(each, f"return {name}")
    if not isinstance(last := _last_statement(hook, overwrite.hook), ast.Return | ast.Raise):
        returning += code.after(last, f"return {name}")
    is_rebound = any(not isinstance(parent_of(each), ast.arguments | ast.AugAssign) for each in variable.bindings)
    summary = f"let the hook write to a copy of `{name}`, and return that"
    if not returning:
        yield Rewrite(f"let the hook write to a copy of `{name}`", code.before(first, f"{name} = {copy}"))
    elif not is_rebound:
        yield Rewrite(summary, code.before(first, f"{name} = {copy}") + returning)


def _last_statement(function: ast.FunctionDef, node: ast.AST) -> ast.stmt:
    """The statement after which the function ends, on the way through `node`."""
    last = function.body[-1]
    while isinstance(last, ast.If | ast.With):
        holding = [each for each in (*last.body, *getattr(last, "orelse", ())) if is_within(node, each)]
        if not holding:
            break
        last = block_of(holding[0])[-1]
    return last


# A tensor for the saving operation


def copies_for_the_saver(overwrite: Overwrite) -> Iterator[Rewrite]:
    """Every copy that may be the cure, the likeliest first. Only a run can tell which is."""
    if overwrite.saved_at is None:
        return
    inputs = sorted(_inputs_of(overwrite.saved_at), key=lambda each: isinstance(each, ast.BinOp))
    choices = [[each] for each in inputs] + ([inputs] if len(inputs) > 1 else [])
    copies = [_copy_for_the_saver(overwrite), *(_copy_of_inputs(overwrite, each) for each in choices)]
    copies.append(_copy_of_result(overwrite))
    yield from {tuple(each.changes): each for each in copies if each.changes}.values()


def _copy_for_the_saver(overwrite: Overwrite) -> Rewrite:
    """It has no changes where the source leaves a doubt about what to copy."""
    saved_at, is_result = overwrite.saved_at, overwrite.facts.get("saved_result")
    if saved_at is not None and (is_result or not is_operator(saved_at)):
        # What a layer saved is its own result only if that is what is written.
        if is_operator(saved_at):
            is_written = saved_at is not overwrite.marked
        else:
            is_written = _defines_holder(overwrite) and not _may_be_a_container(overwrite)
        if is_written and not _may_give_a_tuple(saved_at) and (copy := _copy_of_result(overwrite)).changes:
            return copy
    if is_result:
        return Rewrite(f"let {overwrite.saver} keep its own result, with `.clone()` after it", [])
    if inputs := _written_inputs(overwrite):
        return _copy_of_inputs(overwrite, inputs)
    inputs = _inputs_of(saved_at)
    if len(inputs) == 1 and is_operator(saved_at) and not isinstance(saved_at, ast.Subscript):
        return _copy_of_inputs(overwrite, inputs)
    return Rewrite(f"give {overwrite.saver} a `.clone()` of that tensor", [])


def _copy_of_result(overwrite: Overwrite) -> Rewrite:
    node, changes = overwrite.saved_at, []
    if isinstance(node, ast.expr) and not isinstance(parent_of(node), ast.Expr):
        changes = code_of(node).append(node, ".clone()")
    elif isinstance(target := target_of(node), ast.Name):  # `x.relu_()`
        changes = code_of(node).after(node, f"{target.id} = {target.id}.clone()")
    return Rewrite(f"let {overwrite.saver} keep its own result", changes)


def _copy_of_inputs(overwrite: Overwrite, inputs: list[ast.expr]) -> Rewrite:
    changes = [change for each in inputs for change in code_of(each).append(each, ".clone()")]
    return Rewrite(f"give {overwrite.saver} its own {'copy' if len(inputs) == 1 else 'copies'}", changes)


def _written_inputs(overwrite: Overwrite) -> list[ast.expr]:
    """The saver's inputs that the write reaches. Other products before the write have saved that tensor too."""
    holder, saved_at = overwrite.holder, overwrite.saved_at
    if holder is None or saved_at is None:
        return []
    inputs = [each for each in _inputs_of(saved_at) if aliases.may_share_memory(each, holder)]
    if not is_operator(saved_at) and _may_be_a_container(overwrite):
        inputs = [each for each in inputs if each is not aliases.base_of(each)]
    if not inputs:
        return []
    statement = statement_of(saved_at)
    nodes: Iterable[Any] = ast.walk(statement)
    if statement is statement_of(overwrite.write):  # it may be one of a row, as when columns are filled in turn
        products = _products_in(scope_of(statement)).get(aliases.identity_of(holder), Nodes())
        nodes = products.between(aliases.assigned_at(holder), end_of(statement))
    for product in filter(_saves_its_operands, nodes):
        factors = (each for each in operands_of(product) if each not in inputs)
        inputs += [each for each in factors if aliases.is_same_holder(aliases.base_of(each), holder)]
    return sorted(inputs, key=start_of)


@cached
def _products_in(scope: ast.AST) -> dict[object, Nodes]:
    """For each holder, the operators that save its tensor."""
    products: dict[object, list[ast.AST]] = {}
    for product in filter(_saves_its_operands, own_nodes(scope)):
        for factor in operands_of(product):
            products.setdefault(aliases.identity_of(aliases.base_of(factor)), []).append(product)
    return {holder: Nodes(nodes) for holder, nodes in products.items()}


def _saves_its_operands(node: ast.AST) -> bool:
    if not isinstance(node, ast.BinOp) or isinstance(node.op, ast.Add | ast.Sub):
        return False
    return isinstance(node.op, ast.Pow) or len(possible_tensors(operands_of(node))) == 2


def _inputs_of(node: Any) -> list[ast.expr]:
    """The expressions that may be tensors among the operands of a call, an operator or an index."""
    written = target_of(node)
    if isinstance(node, ast.Call):
        inputs = [*(operands_of(node) if is_operator(node) else node.args), *(each.value for each in node.keywords)]
        inputs = [each for each in inputs if written is None or not is_within(written, each)]
    elif isinstance(node, ast.Subscript):
        inputs = [node.slice]
    elif isinstance(node, ast.Assign | ast.AugAssign):
        inputs = [node.value, written.slice] if isinstance(written, ast.Subscript) else [node.value]
    else:
        inputs = operands_of(node)
    return possible_tensors(inputs)


def _defines_holder(overwrite: Overwrite) -> bool:
    """Whether the written variable was assigned the saver's result."""
    return aliases.last_value_of(overwrite.holder) == [overwrite.saved_at]


def _is_only_saver(overwrite: Overwrite) -> bool:
    """Whether the saver has the written variable, and nothing else between its assignment and the write reads it."""
    holder, saved_at = overwrite.holder, overwrite.saved_at
    if not _defines_holder(overwrite):
        made_by = map(aliases.base_of, aliases.last_value_of(holder))
        if not _written_inputs(overwrite) or any(map(_may_save_its_result, made_by)):
            return False
    reads = variable_of(holder.id, holder).reads_that(aliases.uses_values) if isinstance(holder, ast.Name) else Nodes()
    between = reads.between(aliases.assigned_at(holder), start_of(statement_of(overwrite.write)))
    return all(is_within(each, saved_at) for each in between)


def _may_save_its_result(node: ast.AST) -> bool:
    row = operator(callee_of(node) or "")
    return not is_operator(node) or any(each.what == "result" for each in (*row.saves, *row.may_save))
