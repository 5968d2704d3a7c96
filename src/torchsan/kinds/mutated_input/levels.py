"""Follows a written tensor outwards, one running function at a time, for as long as it is an argument."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from torchsan.kinds.mutated_input.origins import LOOKS_LIKE_A_COPY, Origin, Step, origins_of, root_of
from torchsan.kinds.mutated_input.uses import (
    is_used_after,
    keeps_result,
    reads_after,
)
from torchsan.syntax.nodes import is_within, parent_of
from torchsan.syntax.operands import target_of, whole_chain
from torchsan.syntax.scopes import is_self, variable_of

PATHS = ast.Name, ast.Attribute, ast.Subscript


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
    """The tensor is there to be written: it was made by `zeros`, `empty` or `full`, or it is a counter."""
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


@dataclass(frozen=True)
class Level:
    """One function's part in a write: the expression through which it writes the tensor, or hands it on."""

    function: Activation
    depth: int
    """How many functions lie between this one and the write."""
    node: Any
    """The write, or the call that leads to it."""
    target: Origin
    """The operand of that node that holds the tensor."""
    written: Written
    inner: Level | None
    """The function that this one is calling."""

    def callees(self) -> Iterator[Level]:
        """From the function that this one is calling, to the one that writes."""
        if self.inner is not None:
            yield self.inner
            yield from self.inner.callees()

    @cached_property
    def origins(self) -> list[Origin]:
        """All that the target may have come from in this function."""
        found = origins_of(self.target.source)
        return [each._replace(steps=each.steps | self.target.steps & LOOKS_LIKE_A_COPY) for each in found]

    @cached_property
    def variable(self) -> str | None:
        """The variable at the root of the target, unless that is a method's own object."""
        root = root_of(self.target.source)
        return root.id if isinstance(root, ast.Name) and not is_self(root) else None

    @cached_property
    def passes_result_on(self) -> bool:
        """Whether the function keeps the node's result, and that comes from the new values."""
        return keeps_result(self.node) and (self.inner is None or self.inner.goes_on)

    @cached_property
    def goes_on(self) -> bool:
        """Whether the function works on with the new values, and does not just write for someone else."""
        return self.passes_result_on or self.uses_variable_again

    @cached_property
    def uses_variable_again(self) -> bool:
        return self.variable is not None and is_used_after(self.variable, self.node)

    @cached_property
    def is_flag(self) -> bool:
        """Whether nothing but an `inplace=True` makes this a write."""
        return self.passes_result_on and (self.inner.is_flag if self.inner else self.written.form is Form.FLAG)

    @cached_property
    def is_implicit(self) -> bool:
        """Whether the function's own source does not look like a write: it is `x += y`, or there is only a flag."""
        return self.is_flag or (self.inner is None and self.written.form is Form.OPERATOR)

    @cached_property
    def is_operator_in_a_module(self) -> bool:
        """Whether a module that this function calls does `x += y` to its input, and computes its result from it."""
        if self.inner is None or not self.inner.goes_on:
            return False
        return (self.function.calls_module and self._hands_whole_to_operator()) or self.inner.is_operator_in_a_module

    def _hands_whole_to_operator(self) -> bool:
        *between, writer = callees = list(self.callees())
        is_whole = all(each.argument and Step.ATTRIBUTE not in each.argument.steps for each in callees)
        return is_whole and writer.written.form is Form.OPERATOR and all(each.passes_result_on for each in between)

    @cached_property
    def may_copy(self) -> bool:
        """Whether the function copies the tensor on some other path, and so has chosen not to on this one."""
        return any(Step.COPY in each.steps and each.has_only(Step.COPY | LOOKS_LIKE_A_COPY) for each in self.origins)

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
        is_operator = isinstance(node, ast.AugAssign) and not isinstance(node.target, ast.Subscript)
        if depth == 0 and written.form is Form.EXPLICIT and is_operator:
            written = written._replace(form=Form.OPERATOR)
        level = Level(function, depth, node, target, written, level)
        yield level
        if level.argument is None:
            return


def _target_in(node: ast.AST, function: Activation) -> Origin | None:
    given = [*node.args, *(each.value for each in node.keywords)] if isinstance(node, ast.Call) else []
    for expression in filter(None, [target_of(node), *given]):
        for each in origins_of(expression, follows_variables=False):
            is_holder = function.elements(each.source) is not None or function.contains(each.source)
            if is_holder and isinstance(each.source, PATHS) and Step.COPY not in each.steps:
                return each
    return None
