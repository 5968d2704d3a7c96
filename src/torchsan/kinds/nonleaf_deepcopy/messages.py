"""The words of a report, for `run` and `check` alike."""

from __future__ import annotations

import ast

from torchsan.kinds.detached_copy.rewraps import direct_uses, rewrap_in
from torchsan.kinds.nonleaf_deepcopy import Facts, cures
from torchsan.syntax.caching import cached
from torchsan.syntax.code import code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.nodes import callee_of, module_of, parent_of, statement_of, words_in

STORED = "it was stored here, with its graph"
CREATED = "it got its graph here"
SNAPSHOT = "or copy with `torchsan.snapshot`, which leaves the graphs behind"


def label_for(facts: Facts) -> str:
    return f"`{facts['path']}` is the result of an operation, not a leaf"


def help_for(call: ast.AST | None, store: ast.AST | None, facts: Facts) -> list[str]:
    """`call` is the marked node, and `store` the line that put the tensor into what is copied."""
    if not facts["is_whole"]:
        return [*_help_where_stored(call, store, facts["path"]), SNAPSHOT]
    if call is None or (copied := cures.copied_by(call)) is None:
        return ["copy it with `.clone()` if gradients should flow through the copy, else with `.detach().clone()`"]
    code = code_of(call)
    flowing, values = (next(cures.cloned(code, call, is_whole=True, keeps_graph=each)) for each in (True, False))
    if getattr(parent_of(call), "attr", None) in ("data", "detach", "item", "numpy", "tolist"):
        return [help_line(*values, code, call)]
    only_values = help_line("for the values alone", values.changes, code, call)
    if rewrap := rewrap_in(statement_of(call)):
        itself = f"to train through `{code.quote(copied)}`, use that tensor itself, since a copy has no graph"
        if direct := next(direct_uses(code, rewrap), None):
            itself = help_line(itself, direct.changes + values.changes, code, call)
        return [itself, only_values]
    return [
        "use `clone`, and choose whether gradients should flow through the copy",
        help_line("for a copy that they flow through", flowing.changes, code, call),
        only_values,
    ]


def _help_where_stored(call: ast.AST | None, store: ast.AST | None, path: str) -> list[str]:
    choice = f"if no loss is computed from `{path}`, store it with `.detach()`"
    if store is None:
        return [choice]
    code = code_of(store)
    if parameter := next(cures.computed_inside_parameter(code, store), None):
        return [help_line(*parameter, code, call)]
    detached = next(cures.stored_without_graph(code, store, path), None)
    if detached is None or not cures.stores_the_tensor_itself(store, path):
        return [choice]
    if _is_attribute_never_read(path, [store, call]):
        return [help_line(f"{detached.summary}, unless a loss needs it", detached.changes, code, call)]
    return [
        f"see whether a loss is computed from `{path}`, since detaching it would then stop that training",
        help_line(f"if none is, {detached.summary}", detached.changes, code, call),
    ]


def _is_attribute_never_read(path: str, nodes: list[ast.AST | None]) -> bool:
    """In the files of these nodes, by `getattr` either. PyTorch's own layers read `weight` and `bias`."""
    name = path.rpartition(".")[2]
    is_read = name in ("weight", "bias") or any(name in _attributes_read_in(module_of(each)) for each in nodes if each)
    return name.isidentifier() and not is_read


@cached
def _attributes_read_in(tree: ast.Module) -> set[str]:
    reads = set()
    for each in ast.walk(tree):
        if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Load):
            reads.add(each.attr)
        elif callee_of(each) == "getattr":
            reads.update(words_in(each))
    return reads
