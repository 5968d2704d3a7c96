"""What an object keeps in an attribute without a copy, and then changes. `run` and `check` both ask here.

Such a store is no call, so it is found in the source, starting from the write.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchsan.findings.finding import Related
from torchsan.kinds.aliased_snapshot import Facts, messages
from torchsan.kinds.aliased_snapshot.slots import (
    Store,
    items_in,
    slot_of,
    slots_behind,
    stores_among,
    without_aliasing,
)
from torchsan.operators import Write, operator
from torchsan.syntax.code import code_of
from torchsan.syntax.index import uses_of_attribute
from torchsan.syntax.liveness import is_read_later
from torchsan.syntax.nodes import (
    ancestors,
    asks_for_metadata,
    block_of,
    callee_of,
    class_of,
    is_within,
    module_of,
    own_nodes,
    parent_of,
    same,
    scope_of,
    start_of,
    words_in,
)
from torchsan.syntax.operands import holder_of, items_of, may_convert, target_of, written_by
from torchsan.syntax.scopes import is_self, variable_of


class Suspect(NamedTuple):
    """A store that lacks a copy, with all that a report on it needs."""

    place: ast.expr | ast.stmt
    facts: Facts
    also: list[Related]
    is_hint: bool


def suspect_for(write: ast.AST | None) -> Suspect | None:
    """The store whose values this in-place write destroys."""
    target = target_of(write) if write and written_by(write) else None
    if write is None or target is None or _is_in_constructor(write):
        return None
    written = holder_of(target)
    is_tensor = _is_surely_a_tensor(written, write)
    if isinstance(written, ast.Attribute) and (suspect := _installed_default(written)):
        return suspect if is_tensor else suspect._replace(facts=messages.facts_for([]))
    owner = class_of(write)
    return _kept_just_before(write, written, owner) if owner and is_tensor else None


def _is_surely_a_tensor(holder: Any, write: ast.AST) -> bool:
    """In `x[key] += 1`, it may be a list or a dictionary, which has no `clone`."""
    item = parent_of(holder)
    if not isinstance(item, ast.Subscript):
        return True
    is_assigned = isinstance(write, ast.Assign) and isinstance(item.ctx, ast.Store)
    return is_assigned or any(isinstance(each, ast.Slice) for each in items_of(item.slice))


def getters_of(write: ast.AST | None) -> dict[str, ast.expr]:
    """For `self.total += x`, the methods that return `self.total` itself, each with that expression."""
    written = holder_of(target_of(write)) if write else None
    owner = class_of(written) if written and is_own_attribute(written) else None
    results = [each.value for each in ast.walk(owner) if isinstance(each, ast.Return) and each.value] if owner else []
    items = (item for each in results for item in items_in(each) or [each])
    return {scope_of(each).name: each for each in items if written and same(without_aliasing(each), written)}


def is_own_attribute(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Attribute) and is_self(node.value)


def _owner_of(attribute: ast.Attribute) -> ast.ClassDef | None:
    """The class of `self`, or the one in this file of which the variable is always an instance."""
    holder = attribute.value
    if is_self(holder) or not isinstance(holder, ast.Name):
        return class_of(attribute) if is_self(holder) else None
    match [getattr(parent_of(each), "value", None) for each in variable_of(holder.id, holder).bindings]:
        case [ast.Call(ast.Name(name))]:
            return next((each for each in variable_of(name, holder).bindings if isinstance(each, ast.ClassDef)), None)
    return None


def _installed_default(state: ast.Attribute) -> Suspect | None:
    """`self.total = self.default` in a method, where `default` has no other use and `total` is added to."""
    if (owner := _owner_of(state)) is None:
        return None
    stores = [each for each in stores_among(ast.walk(owner)) if is_own_attribute(each.target)]
    resets = [each for each in stores if each.slot == state.attr and not _is_in_constructor(each.target)]
    if len(resets) != 1 or not is_own_attribute(default := without_aliasing(resets[0].value)):
        return None
    reset, making = resets[0], [each for each in stores if same(each.target, default)]
    if not making or not all(_is_in_constructor(each.target) for each in making):
        return None
    first = [each for each in stores if each.slot == state.attr and each != reset]
    reads = _reads_of(default, module_of(owner))
    if not all(any(is_within(read, each.value) for each in (reset, *first)) for read in reads):
        return None
    if any(_overwrites(each, state) for each in ast.walk(module_of(owner))):
        return None  # the default is a buffer that is cleared and used again
    linking = [each for each in making if state.attr in words_in(each.value)]
    linking += [each for each in first if default.attr in words_in(each.value)]
    lacking = [each for each in linking if each.is_bare]
    also = [Related("created", "this makes no copy either", code_of(owner).location(each.place)) for each in lacking]
    method = getattr(scope_of(reset.value), "name", "")
    is_called = any(callee_of(each) == method and _is_in_constructor(each) for each in ast.walk(owner))
    facts = messages.facts_for([reset.value])
    facts["also_kept"] = [ast.unparse(each.place) for each in lacking]
    return Suspect(reset.place, facts, also, is_hint=may_convert(reset.value) or not (linking or is_called))


def _kept_just_before(write: ast.AST, written: Any, owner: ast.ClassDef) -> Suspect | None:
    """`self.previous = x` and then `x += step`, where the class reads `previous` and never writes through it."""
    if not isinstance(written, ast.Name | ast.Attribute):
        return None
    for store in stores_among(_surely_run_before(write)):
        slot = store.slot
        if not same(store.value, written) or not is_own_attribute(holder_of(store.target)):
            continue
        if _is_bound_between(written, store, write) or _is_a_handle(written, store, write):
            continue
        nodes = list(ast.walk(owner))
        is_read = any(each is not store.target for each in _reads_of(holder_of(store.target), owner))
        if is_read and not any(slot in slots_behind(target_of(each)) for each in nodes if _writes_elements(each)):
            return Suspect(store.place, messages.facts_for([store.value]), [], is_hint=True)
    return None


def _surely_run_before(node: ast.AST) -> Iterator[ast.AST]:
    """The earlier statements of each block around the node, in its function. A call stands for its statement."""
    for outer in (node, *ancestors(node)):
        if outer is scope_of(node):
            return
        block = block_of(outer)
        for each in block[: block.index(outer)] if block else ():
            yield each.value if isinstance(each, ast.Expr) else each


def _is_bound_between(holder: ast.expr, store: Store, write: ast.AST) -> bool:
    bindings = (each for each in own_nodes(scope_of(write)) if isinstance(getattr(each, "ctx", None), ast.Store))
    rebinding = (each for each in bindings if same(each, holder) and not isinstance(parent_of(each), ast.AugAssign))
    return any(start_of(store.place) <= start_of(each) < start_of(write) for each in rebinding)


def _is_a_handle(written: ast.expr, store: Store, write: ast.AST) -> bool:
    """Whether the write is there to fill what is stored: it has no other reader, or the tensor is a blank."""
    made = (each.value for each in stores_among(own_nodes(scope_of(write))) if same(each.target, written))
    if any(name in (callee_of(each) or "") for each in made for name in ("empty", "full", "ones", "zeros")):
        return True
    if not isinstance(written, ast.Name) or variable_of(written.id, written).is_argument:
        return False
    return not is_read_later(written.id, write)


def _reads_of(attribute: Any, outer: ast.AST) -> Iterator[ast.AST]:
    for each in uses_of_attribute(attribute.attr, outer):
        if isinstance(each.ctx, ast.Load):
            is_stored_into = isinstance(getattr(parent_of(each), "ctx", None), ast.Store)
            if not asks_for_metadata(each) and not is_stored_into:
                yield each


def _writes_elements(node: ast.AST) -> bool:
    return isinstance(node, ast.AugAssign | ast.Call) and written_by(node) is not None


def _overwrites(node: ast.AST, holder: ast.expr) -> bool:
    target = written_by(node)
    if target is None or slot_of(target) != slot_of(holder):
        return False
    is_whole = isinstance(node, ast.Assign) and ast.unparse(getattr(target, "slice", target)) in (":", "...")
    return is_whole or operator(callee_of(node) or "").write is Write.FILL


def _is_in_constructor(node: ast.AST) -> bool:
    return getattr(scope_of(node), "name", None) in ("__init__", "__post_init__")
