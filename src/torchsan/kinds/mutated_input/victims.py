"""Decides from the source who else holds a written tensor, and does not expect the write.

Most writes to a shared tensor are meant. What gives a mistake away is code that treats one tensor as two values:

    second name     `labels = ids; labels[pad] = -100`, and both are used afterwards
    kept earlier    `states.append(h); h += f(h)`, and both are used afterwards
    handed over     `y = f(x)`, where `f` writes to its argument and goes on with it, and `x` is used afterwards
    stored value    the tensor is an optimizer's state, a cached result or a default, and is written as a temporary

The rules go from the write outwards, one running function at a time, for as long as the tensor is an argument. They
only name suspects. `run` and `check` then wait for a read by way of the suspect.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from torchsan.kinds.mutated_input.origins import PLAIN, Origin, Step, origins_of
from torchsan.kinds.mutated_input.uses import (
    Readers,
    bound_names,
    is_in_own_write,
    is_known_alias,
    is_used_after,
    keeps_result,
    readers_of,
    reads_after,
)
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import callee_of, is_within, parent_of, same, scope_of, start_of, statement_of
from torchsan.syntax.operands import is_method_call, target_of, whole_chain
from torchsan.syntax.scopes import is_self, variable_of

_PATHS = ast.Name, ast.Attribute, ast.Subscript
_LOOKS_LIKE_A_COPY = Step.CONVERSION | Step.DETACH | Step.DATA


class Form(Enum):
    """How a write is spelt, which says how likely its author is to think of other holders."""

    FLAG = auto()  # `inplace=True`, which is only ever meant to save memory
    OPERATOR = auto()  # `x += y`, which reads like `x = x + y`
    EXPLICIT = auto()  # `x.add_(y)` and `x[i] = y`
    REFILL = auto()  # `x.copy_(y)`, `x.zero_()` and `out=x`, which want the memory and not the values


class Written(NamedTuple):
    """What is known of a write besides its source."""

    form: Form
    is_buffer: bool = False
    """The tensor was made by `zeros`, `empty` or `full`, so it is there to be written."""
    accumulates: bool = False
    """The write adds a whole tensor to it, as the update of a state does."""


class Activation(Protocol):
    """One running function, as `run` or `check` sees it. Its answers are about the written storage."""

    @property
    def node(self) -> ast.AST | None:
        """The write, or the call that leads to it."""

    @property
    def is_users(self) -> bool: ...
    @property
    def calls_module(self) -> bool: ...

    def holders(self) -> Iterable[str]:
        """The variables for which `elements` or `contains` holds."""

    def elements(self, path: ast.AST) -> Hashable | None:
        """If this is a tensor on the storage, a value that is equal for two tensors with the same elements."""

    def contains(self, path: ast.AST) -> bool:
        """Whether this is a list, tuple or dict with such a tensor in it."""

    def is_weight(self, path: ast.AST) -> bool: ...

    def keeps_for_later_calls(self, source: ast.AST) -> bool:
        """Whether this is a call of a cached function, or a parameter that has its default value."""

    def is_optimizer_state(self) -> bool: ...


class When(Enum):
    """In which calls of the victim's function a read counts."""

    THIS_CALL = auto()
    ANY_CALL = auto()
    LATER_CALL = auto()


class Victim(NamedTuple):
    """A holder that would get changed values, if the program came to one of its readers."""

    name: str
    depth: int
    """The position of its function, counted from the write outwards."""
    readers: Readers
    aliases: tuple[ast.AST, ...]
    """Where the tensor was passed on without a copy. The likeliest place for a cure is the first."""
    is_hint: bool
    can_copy_alias: bool = False
    is_argument: bool = False
    when: When = When.THIS_CALL
    is_weight: bool = False
    """Then any read of the weight itself counts, wherever it is."""


@dataclass(frozen=True)
class Level:
    """One function's part in a write: the expression through which it writes the tensor, or hands it on."""

    function: Activation
    depth: int
    node: Any
    target: Origin
    written: Written
    inner: Level | None

    @cached_property
    def origins(self) -> list[Origin]:
        found = origins_of(self.target.source)
        return [each._replace(steps=each.steps | self.target.steps & _LOOKS_LIKE_A_COPY) for each in found]

    @cached_property
    def variable(self) -> str | None:
        """The variable at the root of the target, unless that is a method's own object."""
        root = origins_of(self.target.source, follows_variables=False)[-1].source
        return root.id if isinstance(root, ast.Name) and not is_self(root) else None

    @cached_property
    def passes_result_on(self) -> bool:
        return keeps_result(self.node) and (self.inner is None or self.inner.goes_on)

    @cached_property
    def goes_on(self) -> bool:
        """Whether the function works on with the new values, and does not just write for someone else."""
        return self.passes_result_on or (self.variable is not None and is_used_after(self.variable, self.node))

    @cached_property
    def is_flag(self) -> bool:
        """Whether nothing but an `inplace=True` makes this a write."""
        return self.passes_result_on and (self.inner.is_flag if self.inner else self.written.form is Form.FLAG)

    @cached_property
    def may_copy(self) -> bool:
        """Whether the function copies the tensor on some other path, and so has chosen not to on this one."""
        return any(Step.COPY in each.steps and each.has_only(Step.COPY | _LOOKS_LIKE_A_COPY) for each in self.origins)

    @cached_property
    def argument(self) -> Origin | None:
        """The parameter by which the tensor came in, if the function treats it as a value of its own."""
        is_explicit = self.written.form is not Form.OPERATOR and not self.is_flag
        is_in_parameter = not self.target.steps and not isinstance(self.target.source, ast.Name)
        if self.may_copy or (is_in_parameter and not self.is_flag):  # `state["count"] += 1` says where it goes
            return None
        for each in self.origins:
            if isinstance(each.source, ast.arg) and Step.COPY not in each.steps:
                is_own_object = any(map(is_self, variable_of(each.source.arg, self.node).reads[:1]))
                if not is_own_object and not (is_explicit and Step.ATTRIBUTE in each.steps):
                    return each
        return None

    def holds(self, path: ast.AST) -> bool:
        return self.function.elements(path) is not None or self.function.contains(path)

    def reads_of(self, name: str) -> list[ast.AST]:
        """The variable's later reads, less those that pick something else out of it, and those of the write itself."""
        own = whole_chain(self.node) if self.inner is None else None
        paths = (
            _with_fixed_keys(each, self) for each in reads_after(name, self.node) if not own or not is_within(each, own)
        )
        return list(filter(self.holds, paths))

    def victim(self, name: str, reads: Iterable[ast.AST], aliases: Iterable[ast.AST], *, is_hint: bool) -> Victim:
        return Victim(name, self.depth, readers_of(reads, self.node), tuple(aliases), is_hint)


def _with_fixed_keys(path: ast.AST, level: Level) -> ast.AST:
    """`batch["ids"]` for its `batch`, and `self.x` for its `self`."""
    while level.function.elements(path) is None:
        outer = parent_of(path)
        is_key = isinstance(outer, ast.Subscript) and isinstance(getattr(outer.slice, "value", None), str)
        if not (is_key or (isinstance(outer, ast.Attribute) and not level.function.contains(path))):
            break
        path = outer
    return path


def levels_of(written: Written, stack: Iterable[Activation]) -> Iterator[Level]:
    """The function that writes, and then each caller for as long as the tensor was its argument."""
    level = None
    for depth, function in enumerate(stack):
        node = function.node
        target = _target_in(node, function) if node is not None else None
        if target is None:
            return
        if depth == 0 and written.form is Form.EXPLICIT and isinstance(node, ast.AugAssign):
            written = written._replace(form=Form.OPERATOR) if not isinstance(node.target, ast.Subscript) else written
        level = Level(function, depth, node, target, written, level)
        yield level
        if level.argument is None:
            return


def _target_in(node: ast.AST, function: Activation) -> Origin | None:
    given = [*node.args, *(each.value for each in node.keywords)] if isinstance(node, ast.Call) else []
    for expression in filter(None, [target_of(node), *given]):
        for each in origins_of(expression, follows_variables=False):
            is_holder = function.elements(each.source) is not None or function.contains(each.source)
            if is_holder and isinstance(each.source, _PATHS) and Step.COPY not in each.steps:
                return each
    return None


def victims_of(level: Level) -> list[Victim]:
    if not level.function.is_users:
        return []
    found = list(_shallow_originals(level))
    if level.goes_on:
        found += [*_second_names(level), *_earlier_keepers(level), *_givers(level), *_stored_values(level)]
    is_announced = _is_announced(level)
    return [each for each in found if (each.readers or each.is_weight) and not (each.is_hint and is_announced)]


def _is_announced(level: Level) -> bool:
    """Whether a function on the way in says that it writes, by PyTorch's convention of a last underscore."""
    if level.inner is None:
        return False
    name = getattr(scope_of(level.inner.node), "name", "")
    return (name.endswith("_") and not name.endswith("__")) or _is_announced(level.inner)


# A second name


def _second_names(level: Level) -> Iterator[Victim]:
    function, name = level.function, level.variable
    if name is None or not isinstance(level.target.source, ast.Name):
        return
    elements = function.elements(level.target.source)
    for other in function.holders():
        if other == name or elements is None or function.elements(ast.Name(other)) != elements:
            continue
        reads = level.reads_of(other)
        link = _link_between(level, other, reads) if reads else None
        if link is None or function.is_weight(ast.Name(other)) or is_known_alias(name, other, level.node):
            continue
        is_sure = link.has_only(Step.CONVERSION) or (link.has_only(Step.CONVERSION | Step.CALL) and _is_implicit(level))
        is_hint = not level.is_flag and (not is_sure or level.may_copy or _selects(level))
        if link.links:
            yield level.victim(other, reads, link.links[::-1], is_hint=is_hint)._replace(can_copy_alias=True)
    yield from _slots_used_beside(level, name)


def _is_implicit(level: Level) -> bool:
    return level.is_flag or (level.inner is None and level.written.form is Form.OPERATOR)


def _link_between(level: Level, other: str, reads: list[ast.AST]) -> Origin | None:
    """How one of the two variables came from the other, or both from a third. A view is meant to share."""
    allowed = _LOOKS_LIKE_A_COPY | Step.CALL
    ours = [each for each in level.origins if each.has_only(allowed)]
    if link := next((each for each in ours if each.is_variable(other)), None):
        return link
    theirs = [each for each in origins_of(reads[0])[1:] if each.has_only(Step.CONVERSION | Step.CALL)]
    if link := next((each for each in theirs if each.is_variable(level.target.source.id)), None):
        return link
    thirds = {each.source.id for each in theirs if isinstance(each.source, ast.Name) and each.has_only(Step.CONVERSION)}
    renames = (each for each in ours if each.links and each.has_only(Step.CONVERSION))
    return next((each for each in renames if any(map(each.is_variable, thirds))), None)


def _selects(level: Level) -> bool:
    """Whether the variable picks one of several tensors to write to, as `side = left if is_left else right` does."""
    direct = [each.source for each in level.origins if len(each.links) == 1 and each.steps == PLAIN]
    return len({each.id for each in direct if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}) > 1


def _slots_used_beside(level: Level, name: str) -> Iterator[Victim]:
    """After `labels = batch["ids"]`, one call or one container gets both `labels` and `batch["ids"]`."""
    uses = [each for each in reads_after(name, level.node) if not is_in_own_write(each)]
    for origin in level.origins:
        slot = origin.source
        is_slot = isinstance(slot, ast.Subscript | ast.Attribute) and level.function.elements(slot) is not None
        if not is_slot or not origin.links or not origin.has_only(Step.CONVERSION) or level.function.is_weight(slot):
            continue
        root = origins_of(slot, follows_variables=False)[-1].source
        if not isinstance(root, ast.Name) or is_known_alias(name, ast.unparse(slot), level.node):
            continue
        reads = level.reads_of(root.id)
        if not any(_is_stored_beside(each, slot) for each in uses):
            takers = {_argument_list_of(each) for each in uses} - {None}
            reads = [each for each in reads if same(each, slot) and _argument_list_of(each) in takers]
        victim = level.victim(ast.unparse(slot), reads, origin.links[::-1], is_hint=level.may_copy or is_self(root))
        yield victim._replace(can_copy_alias=True)


def _is_stored_beside(use: ast.Name, slot: Any) -> bool:
    store = parent_of(use)
    target = store.targets[0] if isinstance(store, ast.Assign) else None
    keys = [getattr(getattr(each, "slice", None), "value", None) for each in (target, slot)]
    return all(isinstance(key, str) for key in keys) and same(getattr(target, "value", use), slot.value)


def _argument_list_of(node: ast.AST) -> ast.AST | None:
    outer = parent_of(parent_of(node)) if isinstance(parent_of(node), ast.keyword) else parent_of(node)
    return outer if isinstance(outer, ast.Call | ast.Tuple | ast.Dict) else None


# Kept earlier


def _containers(level: Level) -> Iterator[tuple[str, Origin | None]]:
    """The other variables that have the tensor in them, each with the way in which the target was taken from it."""
    for other in level.function.holders():
        if other != level.variable and level.function.contains(ast.Name(other)):
            yield other, next((each for each in level.origins if each.is_variable(other)), None)


def _earlier_keepers(level: Level) -> Iterator[Victim]:
    if not level.is_flag and (not _is_implicit(level) or level.written.is_buffer):
        return
    names = {each.source.id for each in level.origins if isinstance(each.source, ast.Name) and each.steps == PLAIN}
    for other, taken in _containers(level):
        for kept, is_added in _put_into(other, names, level.node)[:1] if taken is None else ():
            victim = level.victim(other, level.reads_of(other), [kept], is_hint=not (is_added or level.is_flag))
            yield victim._replace(can_copy_alias=True)


def _shallow_originals(level: Level) -> Iterator[Victim]:
    for other, taken in _containers(level):
        if taken and Step.SHALLOW_COPY in taken.steps and taken.links and _is_of_two_lists(level, taken):
            yield level.victim(other, level.reads_of(other), taken.links[-1:], is_hint=True)


def _is_of_two_lists(level: Level, taken: Origin) -> bool:
    """Whether the shallow copy has a name that is used afterwards, and was not only made to be looped over."""
    copies = bound_names(statement_of(taken.links[-1]))
    is_used = any(is_used_after(each.id, level.node) for each in copies)
    return is_used and not level.written.is_buffer and not level.function.is_weight(level.target.source)


def _put_into(container: str, names: set[str], near: ast.AST) -> list[tuple[ast.AST, bool]]:
    """Each expression that puts one of the variables into it, and whether that adds to it or builds it whole."""
    variable, found = variable_of(container, near), []
    for use in (*variable.reads, *variable.bindings):
        outer, statement = parent_of(use), statement_of(use)
        if isinstance(outer, ast.Attribute) and outer.attr in ("append", "extend", "insert", "update"):
            values, is_added = getattr(parent_of(outer), "args", []), True
        elif isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) and statement.value is not None:
            if is_within(use, statement.value):
                continue
            is_sum = isinstance(statement.value, ast.BinOp)
            values = [statement.value.right] if isinstance(statement.value, ast.BinOp) else [statement.value]
            is_added = is_sum or isinstance(outer, ast.Subscript | ast.AugAssign)
        else:
            continue
        for origin in (each for value in values for each in origins_of(value, follows_variables=False)):
            if any(map(origin.is_variable, names)) and origin.has_only(_LOOKS_LIKE_A_COPY | Step.VIEW | Step.ITEM):
                found.append((origin.source, is_added))
    found.sort(key=lambda each: start_of(each[0]), reverse=True)
    return sorted(found, key=lambda each: start_of(each[0]) > start_of(near))


# Handed over


def _givers(level: Level) -> Iterator[Victim]:
    """The target itself, and what it was taken from, where the result of the write is kept as another value."""
    if not level.passes_result_on or not _may_be_mistaken(level):
        return
    statement, seen = statement_of(level.node), set()
    assigned = [origin.source for each in getattr(statement, "targets", ()) for origin in _paths_in(each)]
    is_hint = not level.is_flag and not _is_surely_mistaken(level)
    for origin in level.origins:
        path = origin.source
        is_base = not origin.links or bool(origin.steps & (Step.VIEW | Step.ITEM)) or not isinstance(path, ast.Name)
        if not isinstance(path, _PATHS) or not is_base or Step.COPY in origin.steps or not level.holds(path):
            continue
        root = origins_of(path, follows_variables=False)[-1].source
        if any(same(each, path) for each in assigned) or _is_put_back(level, path):
            return
        if isinstance(root, ast.Name) and root.id not in seen:
            seen.add(root.id)
            victim = level.victim(ast.unparse(path), level.reads_of(root.id), (), is_hint=is_hint)
            if is_self(root) and level.inner is not None:  # the next call hands it over again
                victim = victim._replace(
                    readers=readers_of([*level.reads_of(root.id), path], level.node), when=When.ANY_CALL
                )
            yield _with_way_in(victim, level)


def _paths_in(target: ast.AST) -> list[Origin]:
    """What an assignment stores into. A variable that is bound anew loses its old tensor, and is none of them."""
    parts = (each for each in getattr(target, "elts", [target]) if not isinstance(each, ast.Name))
    return [origin for each in parts for origin in origins_of(each, follows_variables=False)[:2]]


def _is_put_back(level: Level, path: ast.AST) -> bool:
    results = bound_names(statement_of(level.node))
    return any(is_known_alias(each.id, ast.unparse(path), level.node) for each in results if not same(each, path))


def _may_be_mistaken(level: Level) -> bool:
    if level.is_flag:
        return True
    written = level.written
    if level.inner is None:  # as in `noise = actions.normal_()`
        is_assigned = isinstance(statement_of(level.node), ast.Assign) and is_method_call(level.node)
        is_update = written.accumulates or written.is_buffer or callee_of(level.node) in ("copy_", "zero_")
        return is_assigned and not is_update and not level.function.is_weight(level.target.source)
    return written.form is not Form.REFILL and (not written.is_buffer or _is_surely_mistaken(level, strictly=True))


def _is_surely_mistaken(level: Level, *, strictly: bool = False) -> bool:
    """Whether the caller gets its own tensor back as a new value, or a module changes its input with an operator."""
    callee = level.inner
    if callee is None or callee.argument is None:
        return False
    is_renamed = bool(callee.argument.links) and callee.argument.has_only(Step.CONVERSION)
    if callee.variable is not None and (is_renamed or _is_implicit(callee)) and _returns_it(callee):
        results = [each for each in bound_names(statement_of(level.node)) if each.id != level.variable]
        if any(later_reads(each.id, each) for each in results) and (is_renamed or not strictly):
            return True
    return not strictly and _is_in_a_module(level)


def _returns_it(level: Level) -> bool:
    """Whether the function's result is the written variable, and not something computed from it."""
    reads = reads_after(level.variable or "", level.node)
    return any(isinstance(parent_of(each), ast.Return) for each in reads)


def _is_in_a_module(level: Level) -> bool:
    """Whether a module lies between this call and an operator that writes, and every function on the way goes on."""
    inner = level.inner
    if inner is None or not inner.goes_on:
        return False
    return (level.function.calls_module and _ends_in_an_operator(inner)) or _is_in_a_module(inner)


def _ends_in_an_operator(level: Level) -> bool:
    is_whole = level.argument is not None and Step.ATTRIBUTE not in level.argument.steps
    if level.inner is None:
        return is_whole and level.written.form is Form.OPERATOR
    return is_whole and level.passes_result_on and _ends_in_an_operator(level.inner)


def _with_way_in(victim: Victim, level: Level) -> Victim:
    """Add the places by which the tensor came from the victim to the write. A callee's second name comes first."""
    renames: list[ast.AST] = []
    handed, callee, can_copy, are_results_kept = level.target.source, level.inner, False, True
    while callee is not None and callee.argument is not None:
        if callee.function.is_users and callee.argument.links and Step.CALL not in callee.argument.steps:
            renames.insert(0, callee.argument.links[-1])
            can_copy = are_results_kept and callee.argument.has_only(Step.CONVERSION)
        are_results_kept &= callee.passes_result_on
        callee = callee.inner
    if can_copy:
        return victim._replace(aliases=(*renames[:2], handed), can_copy_alias=True)
    is_tensor = level.function.elements(handed) is not None
    return victim._replace(aliases=(handed, *renames), can_copy_alias=is_tensor, is_argument=True)


# Stored values


def _stored_values(level: Level) -> Iterator[Victim]:
    function, written = level.function, level.written
    if written.form is Form.REFILL or level.may_copy:
        return
    is_tensor = function.elements(level.target.source) is not None
    for origin in level.origins:
        source = origin.source
        if function.keeps_for_later_calls(source) and (not written.is_buffer or _is_implicit(level)):
            reads = variable_of(source.arg, level.node).reads if isinstance(source, ast.arg) else [source]
            place = origin.links[-1:] if not isinstance(source, ast.arg) else ()
            victim = level.victim(getattr(source, "arg", None) or ast.unparse(source), reads, place, is_hint=False)
            can_copy = bool(place) and is_tensor and origin.has_only(_LOOKS_LIKE_A_COPY)
            yield victim._replace(readers=Readers(victim.readers.nodes), when=When.LATER_CALL, can_copy_alias=can_copy)
        elif origin.links and origin.has_only(_LOOKS_LIKE_A_COPY | Step.VIEW):
            yield from _converted(level, origin)
    yield from _renamed_state(level)


def _converted(level: Level, origin: Origin) -> Iterator[Victim]:
    """A weight or an attribute is written through a call that passes for a copy, and is one for other types."""
    source, is_converted = origin.source, Step.CONVERSION in origin.steps
    if level.function.elements(source) is None or is_known_alias(level.variable or "", ast.unparse(source), level.node):
        return
    victim = level.victim(ast.unparse(source), [source], origin.links[-1:], is_hint=True)._replace(can_copy_alias=True)
    if level.function.is_weight(source):
        is_edited = Step.DETACH in origin.steps and _is_implicit(level)
        if (is_converted or is_edited) and not level.written.accumulates:
            yield victim._replace(readers=Readers(), is_weight=True)
    elif is_converted and isinstance(source, ast.Attribute) and not level.written.is_buffer:
        yield victim._replace(readers=Readers(victim.readers.nodes), when=When.LATER_CALL)


def _renamed_state(level: Level) -> Iterator[Victim]:
    """State that is updated under one name is also written under another: `update = exp_avg; update.mul_(lr)`."""
    allowed = Step.CONVERSION | Step.DETACH | Step.SHALLOW_COPY
    for origin in level.origins:
        handle = origin.source
        is_result = not origin.links and level.inner is None and keeps_result(level.node)
        is_item = Step.SHALLOW_COPY in origin.steps and origin.has_only(allowed | Step.ITEM)
        if not isinstance(handle, ast.Name) or not level.holds(handle) or not (origin.has_only(allowed) or is_item):
            continue
        if (is_result and level.written.accumulates) or (not is_result and handle.id == level.variable):
            continue
        reads = variable_of(handle.id, level.node).reads
        statement = statement_of(level.node)
        updates = [each for each in reads if is_in_own_write(each) and statement_of(each) is not statement]
        is_known = not is_result and is_known_alias(level.variable or "", handle.id, level.node)
        if updates and not is_known and level.function.is_optimizer_state():
            victim = level.victim(handle.id, updates, origin.links[-1:], is_hint=False)
            can_copy = bool(origin.links) and level.function.elements(handle) is not None
            yield victim._replace(when=When.ANY_CALL, can_copy_alias=can_copy)
