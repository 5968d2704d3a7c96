"""Finds the assignments that fill a variable, an attribute or an entry, and among them the one that lacks a copy."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from torchsan.kinds.shared_storage.routes import (
    Hop,
    is_listing,
    is_reference,
    item_of,
    route_to,
    slot_of,
    without_handles,
)
from torchsan.syntax.bindings import value_given_to
from torchsan.syntax.caching import cached
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import functions_named
from torchsan.syntax.nodes import (
    callee_of,
    class_of,
    is_within,
    loops_around,
    module_of,
    names_in,
    own_nodes,
    parent_of,
    same,
    scope_of,
    spelling_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import assignments_among, is_method_call
from torchsan.syntax.scopes import Variable, is_self, variable_of

_FOLLOWED_CALLS = 2


class _Index(NamedTuple):
    """The values that one file stores."""

    under: dict[object, list[ast.expr]]
    """By the name of the attribute, or the constant key."""
    inside: list[tuple[ast.expr, ast.expr]]
    """Each with the container to which it is appended, or in which it gets a computed key."""


@lru_cache(maxsize=64)
def _index_of(tree: ast.Module) -> _Index:
    index = _Index(defaultdict(list), [])
    nodes: list[Any] = list(ast.walk(tree))
    slots = [(*slot, value) for target, value in assignments_among(nodes) if (slot := slot_of(target))]
    for node in nodes:
        name = callee_of(node)
        if isinstance(node, ast.Dict):
            slots += [(node, key, value) for key, value in zip(node.keys, node.values, strict=True) if key]
        elif name in ("dict", "update"):
            slots += [(node, ast.Constant(each.arg), each.value) for each in node.keywords]
        elif name == "setattr" and len(node.args) == 3:
            slots.append(tuple(node.args))
        elif name == "append" and is_method_call(node) and node.args:
            index.inside.append((node.func.value, node.args[0]))
        elif name != "get" and is_method_call(node) and node.args and (name == "setdefault" or _is_text(node.args[0])):
            values = [*node.args[1:], *(each.value for each in node.keywords)]  # as in `register_buffer("mean", x)`
            slots += [(node.func.value, node.args[0], value) for value in values[:1]]
    for owner, key, value in slots:
        if isinstance(key, ast.Constant):
            index.under[key.value].append(value)
        else:
            index.inside.append((owner, value))
    return index


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def values_under(key: object, files: Sequence[ast.Module]) -> list[ast.expr]:
    """All that these files store in an attribute or an entry of this name."""
    return [
        value for tree in dict.fromkeys(files) for value in sorted(_index_of(tree).under.get(key, ()), key=start_of)
    ]


def values_of(holder: ast.expr, files: Sequence[ast.Module] = ()) -> list[ast.expr]:
    """All that is assigned to a variable, an attribute or an entry with a constant key."""
    if isinstance(holder, ast.Name):
        return _values_given_to(variable_of(holder.id, holder))
    owner, key = slot_of(holder) or (holder, holder)
    values = values_under(key.value, [module_of(holder), *files]) if _is_text(key) else []  # type: ignore[attr-defined]
    return _near(owner, values)


@cached
def _values_given_to(variable: Variable) -> list[ast.expr]:
    return list(filter(None, (value_given_to(each) for each in variable.bindings if isinstance(each, ast.Name))))


def spellings_of_values(holder: ast.expr) -> set[str]:
    if isinstance(holder, ast.Name):
        return _spellings_given_to(variable_of(holder.id, holder))
    return set(map(spelling_of, values_of(holder)))


@cached
def _spellings_given_to(variable: Variable) -> set[str]:
    return set(map(spelling_of, _values_given_to(variable)))


def last_part_of(holder: ast.expr) -> object:
    """The variable, or the name of the attribute or entry. Holders that differ in this have no value in common."""
    if isinstance(holder, ast.Name):
        return variable_of(holder.id, holder)
    slot = slot_of(holder)
    return getattr(slot[1], "value", None) if slot and _is_text(slot[1]) else None


def items_put_in(holder: ast.expr) -> list[ast.expr]:
    """What is appended to this container, or stored in it under a computed key."""
    stores = _items_by_container(module_of(holder)).get(_container_key(holder), ())
    return _near(holder, [value for owner, value in stores if _are_one(owner, holder)])


@cached
def _items_by_container(tree: ast.Module) -> dict[object, list[tuple[ast.expr, ast.expr]]]:
    found = defaultdict(list)
    for owner, value in _index_of(tree).inside:
        found[_container_key(owner)].append((owner, value))
    return dict(found)


def _container_key(holder: ast.expr) -> object:
    """Equal wherever `_are_one` holds."""
    return _container_key(holder.value) if isinstance(holder, ast.Subscript) else last_part_of(holder)


def _are_one(a: ast.expr, b: ast.expr) -> bool:
    if isinstance(a, ast.Name) and isinstance(b, ast.Name):
        return variable_of(a.id, a) is variable_of(b.id, b)
    if isinstance(a, ast.Subscript) and isinstance(b, ast.Subscript) and not _is_text(a.slice):
        return _are_one(a.value, b.value)
    return a.attr == b.attr if isinstance(a, ast.Attribute) and isinstance(b, ast.Attribute) else same(a, b)


def _near(node: ast.expr, values: list[ast.expr]) -> list[ast.expr]:
    """Those in the node's own class, if it has any: other classes may use the same names."""
    own = class_of(node)
    return [each for each in values if own and is_within(each, own)] or values


# One tensor in every place of a container


def repeated_item(node: Any) -> ast.expr | None:
    """The `x` of `[x] * n`, `dict.fromkeys(keys, x)`, `[x for _ in range(n)]`, `defaultdict(lambda: x)` or `[x, x]`."""
    item: Any
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        lists = [side.elts for side in (node.left, node.right) if isinstance(side, ast.List | ast.Tuple)]
        item = lists[0][0] if len(lists) == 1 and len(lists[0]) == 1 else None
    elif callee_of(node) == "fromkeys" and len(node.args) == 2:
        item = node.args[1]
    elif callee_of(node) == "defaultdict" and node.args and isinstance(node.args[0], ast.Lambda):
        item = node.args[0].body if is_reference(node.args[0].body) else None
    elif isinstance(node, ast.ListComp | ast.DictComp | ast.GeneratorExp):
        varying = {name for each in node.generators for name in names_in(each.target)}
        item = item_of(node) if is_reference(item_of(node)) and varying.isdisjoint(names_in(item_of(node))) else None
    elif isinstance(node, ast.List | ast.Tuple) and len(node.elts) > 1:
        item = node.elts[0] if is_reference(node.elts[0]) and all(same(node.elts[0], x) for x in node.elts) else None
    else:
        return None
    return item if isinstance(item, ast.expr) and not isinstance(item, ast.Constant | ast.Starred) else None


def repetition_behind(route: Sequence[Hop], files: Sequence[ast.Module] = ()) -> ast.expr | None:
    """What filled a container on this route with one object: a repetition, or the value that a loop stores in it."""
    return next((each for hop in route for each in _repetitions_held_by(hop.node, files, _FOLLOWED_CALLS)), None)


def _repetitions_held_by(holder: ast.expr, files: Sequence[ast.Module], calls: int) -> Iterator[ast.expr]:
    for value in values_of(holder, files):
        yield from _repetitions_in(value, calls)
    yield from filter(_is_the_same_each_turn, items_put_in(holder))


def _repetitions_in(value: Any, calls: int) -> Iterator[ast.expr]:
    """It looks at what the file's own functions return, that many `calls` deep."""
    if repeated_item(value):
        yield value
    elif isinstance(value, ast.ListComp | ast.DictComp):
        yield from _repetitions_in(item_of(value), calls)
    elif callee_of(value) in ("ModuleDict", "ModuleList", "deque", "dict", "list", "tuple") and value.args:
        yield from _repetitions_in(value.args[0], calls)
    elif isinstance(value, ast.Call) and calls:
        inside = (node for each in functions_named(callee_of(value), module_of(value)) for node in own_nodes(each))
        for result in (each.value for each in inside if isinstance(each, ast.Return)):
            if isinstance(result, ast.Name):
                yield from _repetitions_held_by(result, (), calls - 1)
            else:
                yield from _repetitions_in(result, calls - 1)


def _is_the_same_each_turn(value: ast.expr) -> bool:
    loops = loops_around(value)
    if not loops or not is_reference(value):
        return False
    assigned = [each for each in ast.walk(loops[0]) if isinstance(getattr(each, "ctx", None), ast.Store)]
    return not any(same(target, part) for target in assigned for part in ast.walk(value))


# One tensor under two keys


def second_store(keys: tuple[object, object], files: Sequence[ast.Module]) -> ast.AST | None:
    """What put one tensor under both keys: `a.m = a.v = x`, or the last value of `a.m = x; a.v = x` or `a.v = a.m`."""
    values = [[each for each in values_under(key, files) if not isinstance(each, ast.Constant)] for key in keys]
    for first, second in product(*values):
        if first is second:
            chained: ast.stmt = statement_of(first)
            return chained
        earlier, later = sorted((first, second), key=start_of)
        if is_reference(later) and scope_of(earlier) is scope_of(later) and not _is_assigned_between(earlier, later):
            names = [earlier, *(parent_of(earlier).targets if isinstance(parent_of(earlier), ast.Assign) else ())]
            if any(same(without_handles(later), without_handles(each)) for each in names if isinstance(each, ast.expr)):
                return None if _selects(values[later is second]) else later
    for key, others in zip(keys, reversed(values), strict=True):
        for value in others:
            if key_of(value) == key and not _selects(others):
                return value
    return None


def is_an_option(store: ast.AST) -> bool:
    """Whether the other branch of its `if` fills the same place afresh, so that the sharing was chosen."""
    statement = statement_of(store)
    branching = parent_of(statement)
    if store is statement or not isinstance(statement, ast.Assign) or not isinstance(branching, ast.If):
        return False
    place = statement.targets[0]
    others = assignments_among(branching.orelse if statement in branching.body else branching.body)
    return any(same(place, target) and not any(same(place, x) for x in ast.walk(value)) for target, value in others)


def key_of(value: ast.expr) -> object:
    """The constant key from which a value is taken, also by way of a variable."""
    hops = route_to(value) if is_reference(value) else []
    slot = next((slot_of(hop.node) for hop in hops if hop.owner), None)
    return getattr(slot[1], "value", None) if slot and isinstance(slot[1], ast.Constant) else None


def _is_assigned_between(earlier: ast.expr, later: ast.expr) -> bool:
    name = without_handles(later)
    bindings = variable_of(name.id, name).bindings if isinstance(name, ast.Name) else []
    return any(start_of(earlier) < start_of(each) < start_of(later) for each in bindings)


def _selects(values: list[ast.expr]) -> bool:
    """Whether they point a name now at one tensor and now at another, as `self.current` in double buffering."""
    choices = {key_of(each) for each in values} - {None}
    return len(choices) > 1 or any(isinstance(each, ast.IfExp) for each in values)


# A stored tensor that is still what it was taken from


def is_kept_as_it_is(value: ast.expr) -> bool:
    """True for a reference, unless that is a variable which holds only tensors that the function has just made."""
    name = without_handles(value)
    if not is_reference(value) or not isinstance(name, ast.Name):
        return is_reference(value)
    variable = variable_of(name.id, name)
    given = [value_given_to(each) if isinstance(each, ast.Name) else None for each in variable.bindings]
    return any(each is None or is_reference(each) for each in given)


def is_copied_elsewhere(hop: Hop) -> bool:
    """Whether another line or branch gives the same holder a real copy, so that the sharing may be an option."""
    calls = (callee_of(node) for value in values_of(hop.node) for node in ast.walk(value))
    return not {"clone", "deepcopy"}.isdisjoint(calls)


def missing_copies(target: Sequence[Hop], source: Sequence[Hop]) -> list[tuple[Hop, ast.expr]]:
    """The stored values that may have made the two sides of a blend one memory. All are equally likely."""
    ranked = defaultdict(list)
    for own, other in (target, source), (source, target):
        theirs = {ast.unparse(hop.node) for hop in other}
        linked = theirs | {ast.unparse(each) for hop in other for each in values_of(hop.node)}
        for hop in (each for each in own if ast.unparse(each.node) not in theirs):
            for value in (*values_of(hop.node), *items_put_in(hop.node)):
                is_linked = not linked.isdisjoint(_holders_in(value))
                if (rank := _suspicion(hop, value, is_linked=is_linked, is_target=own is target)) is not None:
                    ranked[rank].append((hop, value))
    return ranked[min(ranked)] if ranked else []


def _holders_in(value: ast.expr) -> Iterator[str]:
    """What the value is taken from, up to the first variable. What that was given is a matter for its own line."""
    for hop in route_to(value):
        if not is_self(hop.node):
            yield ast.unparse(hop.node)
        if hop.owner is None:
            return


def _suspicion(hop: Hop, value: Any, *, is_linked: bool, is_target: bool) -> int | None:
    """How well the value passes for a copy without being one; 0 is best. `is_linked`: it leads to the other side."""
    if isinstance(value, ast.Call) and qualified_name(value.func) == "copy.copy":
        return 0
    if not isinstance(hop.node, ast.Name | ast.Attribute) and is_kept_as_it_is(value):
        return 1  # an entry such as `state["average"]`
    if not is_linked:
        return None
    is_comprehension = isinstance(value, ast.ListComp | ast.DictComp)
    is_container = is_listing(value) and (not is_method_call(value) or callee_of(value) == "state_dict")
    if is_container or (is_comprehension and is_reference(item_of(value))):
        return 2
    if not is_reference(value):
        return None
    if value in items_put_in(hop.node):
        return 2
    is_shorthand = isinstance(hop.node, ast.Name) and not isinstance(value, ast.Name)  # as in `m = self.average`
    return 3 if is_target and not is_shorthand else None
