"""Statements that put computed values into a parameter or buffer, and the rewrite that bypasses them."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from torchsan.kinds.detached_copy.copies import is_cut, is_written, unwrapped
from torchsan.syntax.caching import cached
from torchsan.syntax.code import Change, Code, code_of
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import Key, holder_spelling, nodes_with, own_nodes_with, uses_of, uses_of_attribute
from torchsan.syntax.nodes import (
    ancestors,
    block_of,
    callee_of,
    end_of,
    is_within,
    parent_of,
    same,
    scope_of,
    spelling_of,
    start_of,
)
from torchsan.syntax.operands import is_method_call, makes_parameter, operands_of, without_data
from torchsan.syntax.rewrites import Rewrite

USE_IT = "use the computed tensor itself"


class Rewrap(NamedTuple):
    """A statement that puts a computed tensor's values into a parameter or buffer, as `holder.data = value` does."""

    statement: ast.stmt
    holder: ast.expr
    value: ast.expr


def rewrap_in(statement: Any) -> Rewrap | None:
    """For `holder.data = value`, `holder[:] = value`, `holder.copy_(value)` and `holder = nn.Parameter(value)`."""
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        holder, value = statement.targets[0], statement.value
        if isinstance(holder, ast.Subscript) and ast.unparse(holder.slice) in (":", "..."):
            holder = holder.value
        elif without_data(holder) is holder and not makes_parameter(value):
            return None
    elif isinstance(statement, ast.Expr) and callee_of(statement.value) == "copy_":
        if not is_method_call(statement.value) or len(operands_of(statement.value)) < 2:
            return None
        holder, value = operands_of(statement.value)[:2]
    else:
        return None
    holder = without_data(holder)
    return Rewrap(statement, holder, unwrapped(value)) if isinstance(holder, ast.Name | ast.Attribute) else None


def direct_uses(code: Code, rewrap: Rewrap, files: Iterable[Code] | None = None) -> Iterator[Rewrite]:
    """Let the rest of the block use the computed tensor, in place of the holder of its values.

    All such copies in the block are bypassed, or none: once a generator gets a gradient through a layer's weight,
    nothing would show that it gets none through the bias.

    The copies are removed if nothing else in the program's `files` reads their holders. The last rewrite keeps them.
    Without `files` the changes are as few as can be, to fit into a line of help.
    """
    names = _group_in_block(block_of(_whole(rewrap))[0])
    if rewrap not in names:
        return
    changes = _bypassed(code, names)
    if files is not None:
        changes += code.unused_imports(rewrap.statement, rewrap.value)
    else:
        names = {each: name for each, name in names.items() if not isinstance(each.value, ast.Name)}
    codes = list(files or [code])
    if all(_can_be_removed(each, codes) for each in names):
        yield Rewrite(USE_IT, changes + [change for each in names.items() for change in _removed(code, *each)])
    if names:
        yield Rewrite(USE_IT, [change for each in names.items() for change in _kept(code, *each)] + changes)


@cached
def _group_in_block(first: ast.stmt) -> dict[Rewrap, str]:
    """The copies of this statement's block, each with the variable to use in its place. Empty unless all can be."""
    group = [each for each in _rewraps_in(block_of(first)) if any(_find_uses_of(each)) and not _is_update(each)]
    names = _names_for(code_of(first), group)
    if not all(_can_be_bypassed(*each) for each in names.items()):
        return {}
    if len(set(map(_is_detached, group))) > 1:
        return {}  # some may be cut on purpose
    uses = {use for each in group for use in _find_uses_of(each)}
    changed = {*uses, *(each.statement for each in group)}
    return names if all(changed.isdisjoint(ancestors(use)) for use in uses) else {}


def _whole(rewrap: Rewrap) -> Any:
    """The statement, or the `with torch.no_grad():` around it."""
    outer = parent_of(rewrap.statement)
    return outer if _is_no_grad(outer) else rewrap.statement


def _is_no_grad(node: ast.AST) -> bool:
    items = node.items if isinstance(node, ast.With) else []
    return [qualified_name(getattr(each.context_expr, "func", None)) for each in items] == ["torch.no_grad"]


def _rewraps_in(block: list[Any]) -> Iterator[Rewrap]:
    for statement in block:
        yield from filter(None, map(rewrap_in, statement.body if _is_no_grad(statement) else [statement]))


def _nodes_after(rewrap: Rewrap, key: Key, value: str | None) -> Iterator[Any]:
    """Those in the rest of the block for which `key` gives this value."""
    whole = _whole(rewrap)
    later = own_nodes_with(scope_of(whole), key, value).since(end_of(whole))
    return takewhile(lambda each: start_of(each) < end_of(block_of(whole)[-1]), later)


def _find_uses_of(rewrap: Rewrap) -> Iterator[Any]:
    """Where the rest of the block reads the holder, or calls the layer that owns it."""
    yield from _nodes_after(rewrap, holder_spelling, holder_spelling(rewrap.holder))
    yield from _nodes_after(rewrap, _callee_spelling, _owner_spelling(rewrap.holder))


def _uses_of(rewrap: Rewrap) -> list[Any]:
    """The same, with the least nested first."""
    return sorted(_find_uses_of(rewrap), key=lambda each: len(list(ancestors(each))))


def _owner_spelling(holder: ast.expr) -> str | None:
    """`layer` for `layer.weight`."""
    return spelling_of(holder.value) if isinstance(holder, ast.Attribute) else None


def _callee_spelling(node: ast.AST) -> str | None:
    return spelling_of(node.func) if isinstance(node, ast.Call) else None


def _stored_spelling(node: ast.AST) -> str | None:
    return spelling_of(without_data(node)) if isinstance(getattr(node, "ctx", None), ast.Store) else None


def _is_update(rewrap: Rewrap) -> bool:
    """Only the author knows whether an update of the holder should build up from step to step."""
    return any(same(each, rewrap.holder) for each in ast.walk(rewrap.value))


def _is_detached(rewrap: Rewrap) -> bool:
    wrappers = (each for each in ast.walk(rewrap.statement) if is_within(rewrap.value, each))
    return any(callee_of(each) == "detach" or without_data(each) is not each for each in wrappers)


def _names_for(code: Code, group: list[Rewrap]) -> dict[Rewrap, str]:
    """The variable that holds each computed tensor, or a new one."""
    names: dict[Rewrap, str] = {}
    taken = set()
    for at, each in enumerate(group, 1):
        wish = getattr(each.holder, "attr", "value")
        if code.fresh_name(each.statement, wish) in taken:
            wish += f"_{at}"
        names[each] = each.value.id if isinstance(each.value, ast.Name) else code.fresh_name(each.statement, wish)
        taken.add(names[each])
    return names


def _can_be_bypassed(rewrap: Rewrap, name: str) -> bool:
    whole, uses = _whole(rewrap), _uses_of(rewrap)
    if is_cut(rewrap.value) or (whole is not rewrap.statement and not all(map(rewrap_in, whole.body))):
        return False
    if any(any(_nodes_after(rewrap, _stored_spelling, each)) for each in (name, spelling_of(rewrap.holder))):
        return False
    reads = [each for each in uses if not isinstance(each, ast.Call)]
    needs_a_leaf = any(is_written(each) or getattr(parent_of(each), "attr", None) == "grad" for each in reads)
    return not needs_a_leaf and not any(each.keywords for each in uses if isinstance(each, ast.Call))


def _bypassed(code: Code, names: dict[Rewrap, str]) -> list[Change]:
    changes: list[Change] = []
    weights: dict[ast.Call, list[str]] = defaultdict(list)
    for rewrap, name in names.items():
        for use in _uses_of(rewrap):
            if isinstance(use, ast.Call) and isinstance(rewrap.holder, ast.Attribute):
                weights[use].append(f'"{rewrap.holder.attr}": {name}')
            else:
                changes += code.replace(use, name)
    torch, importing = code.module("torch")
    for call, entries in weights.items():
        is_single = len(call.args) == 1 and not isinstance(call.args[0], ast.Starred | ast.Tuple)
        inputs = code.text(call.args[0]) if is_single else f"({code.arguments(call)}{',' if call.args else ''})"
        arguments = f"{code.text(call.func)}, {{{', '.join(entries)}}}, {inputs}"
        changes += code.replace(call, f"{torch}.func.functional_call({arguments})")
    return changes + importing if weights else changes


def _can_be_removed(rewrap: Rewrap, files: list[Code]) -> bool:
    """Whether it has its `no_grad` to itself, and nothing reads the holder but the uses that are bypassed."""
    if _whole(rewrap) is not rewrap.statement and len(_whole(rewrap).body) > 1:
        return False
    reads, uses = (each for code in files for each in _reads_of(rewrap.holder, code.tree)), set(_find_uses_of(rewrap))
    return all(each in uses or is_within(each, rewrap.statement) for each in reads)


def _reads_of(holder: Any, tree: ast.Module) -> Iterator[ast.AST]:
    """Those of any variable or attribute of its name, and the calls of its owner."""
    namesakes = uses_of_attribute(holder.attr, tree) if isinstance(holder, ast.Attribute) else uses_of(holder.id, tree)
    yield from (each for each in namesakes if isinstance(each.ctx, ast.Load))
    yield from nodes_with(tree, _callee_spelling, _owner_spelling(holder))


def _removed(code: Code, rewrap: Rewrap, name: str) -> list[Change]:
    if isinstance(rewrap.value, ast.Name):
        return code.remove(_whole(rewrap))
    return code.replace(_whole(rewrap), f"{name} = {code.text(rewrap.value)}")


def _kept(code: Code, rewrap: Rewrap, name: str) -> list[Change]:
    statement, holder, value = rewrap
    naming = [] if isinstance(value, ast.Name) else code.before(_whole(rewrap), f"{name} = {code.text(value)}")
    given: Any = getattr(statement, "value", None)
    if makes_parameter(given):
        return naming + code.replace(given.args[0], f"{name}.detach().clone()")
    return naming + code.replace(statement, f"{code.text(holder)}.data = {name}.detach().clone()")
