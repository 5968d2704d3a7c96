"""Writes to the original, or puts the copy back."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchsan.kinds.lost_write import Facts
from torchsan.kinds.lost_write.flow import destination_of, is_asserted_next
from torchsan.operators import Write, is_in_place, operator
from torchsan.operators.families import CONVERSIONS, RESHAPES, TWINS
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import Nodes, nodes_with, variable_name
from torchsan.syntax.nodes import (
    COMPREHENSIONS,
    ancestors,
    block_of,
    callee_of,
    chain_end,
    end_of,
    is_within,
    keyword_of,
    module_of,
    names_in,
    parent_of,
    place_of,
    scope_of,
    start_of,
    statement_of,
)
from torchsan.syntax.operands import holder_of, is_method_call, operands_of, target_in, target_of
from torchsan.syntax.reaching import binds_anew
from torchsan.syntax.rewrites import Rewrite
from torchsan.syntax.scopes import is_self, variable_of

ALWAYS_COPY = {
    "diag": "{original}.diagonal({arguments}).copy_({copy})",
    "flip": "{original}.copy_({copy}.flip({arguments}))",
    "gather": "{original}.scatter_({arguments}, src={copy})",
    "index_select": "{original}.index_copy_({arguments}, source={copy})",
    "masked_select": "{original}.masked_scatter_({arguments}, source={copy})",
    "take": "{original}.put_({arguments}, source={copy})",
}
"""The copying calls that people take for views, each with the statement that puts its result back."""

WRITTEN = "the copy is written here"

_CONDITIONAL = (*COMPREHENSIONS, ast.Lambda, ast.IfExp, ast.BoolOp)
_SIGNS = {"add_": "+", "sub_": "-", "mul_": "*", "div_": "/"}
_CONSTANT_FILLS = {"zero_": "0", "zeros_": "0", "ones_": "1"}
_PURE_BUILTINS = frozenset({"abs", "int", "len", "list", "max", "min", "range", "slice", "sorted", "sum", "tuple"})


def why_it_copies(operation: str) -> str:
    if operation == "__getitem__":
        return "indexing with a list, an array, a tensor or a mask makes a copy"
    if operation in RESHAPES:
        return f"`{operation}` had to copy here: no view can have these strides"
    if operation in CONVERSIONS or operation == "as_tensor":
        return f"`{operation}` made a copy here, of another type or on another device"
    return f"`{operation}` always makes a copy"


def help_for(made: ast.AST | None, write: ast.AST | None, facts: Facts, *, has_one_axis: bool = False) -> list[str]:
    """`made` makes the copy and `write` is blamed. Either is None if its source is missing."""
    if not facts["can_write_back"]:
        return ["keep the copy and use it from here on, or write to the original itself"]
    lines = ["write to the original itself, or put the copy back into it afterwards"]
    if made and write and (rewrite := next(Copy(made, write, facts).cures(has_one_axis=has_one_axis), None)):
        lines = [help_line(*rewrite, code_of(made), write)]
    if facts["operation"] in RESHAPES - {"contiguous"}:
        lines.append("`.view(...)` never copies, and raises where it cannot share memory")
    return lines


def help_for_a_test(made: ast.AST | None, write: ast.AST | None) -> list[str]:
    """The first help of a hint, where a test may write to a named copy on purpose. Otherwise nothing."""
    if made is None or write is None or not isinstance(name := destination_of(made), ast.Name):
        return []
    if scope_of(made) is not scope_of(write) or not is_asserted_next(_original_of(made), write):
        return []
    changes = code_of(write).after(write, f"_ = {name.id}")
    return [help_line("if the original is meant to stay as it is, say so", changes, code_of(write), write)]


def _original_of(made: ast.AST) -> Any:
    return made.value if isinstance(made, ast.Subscript) else next(iter(operands_of(made)), None)


class Copy:
    """The expression that makes a copy, with the edits that carry a lost write over to the original."""

    def __init__(self, made: Any, write: ast.AST, facts: Facts) -> None:
        self.made, self.code, self.statement = made, code_of(made), statement_of(made)
        self.is_indexed = isinstance(made, ast.Subscript)
        self.original = _original_of(made)
        self.is_written_at_once = is_within(write, self.statement)
        is_conditional = any(isinstance(each, _CONDITIONAL) for each in ancestors(made))
        is_simple = isinstance(self.statement, ast.Expr | ast.Assign | ast.AugAssign | ast.For)
        self.has_cures = facts["can_write_back"] and self.original is not None and is_simple and not is_conditional

        # `weight[rows].data.zero_()` is not recorded, and so must its cure not be.
        self.written, self.suffix = made, ""
        if (alias := getattr(parent_of(made), "attr", None)) == "data":
            self.written, self.suffix = parent_of(made), ".data"
        elif alias == "detach":
            self.written, self.suffix = parent_of(parent_of(made)), ".detach()"
        elif facts["is_parameter"]:
            self.suffix = ".detach()"

    def cures(self, *, has_one_axis: bool = False) -> Iterator[Rewrite]:
        """The edits that are right as they stand, the neatest first.

        `has_one_axis` says that the index is known to have one axis, so that a second one can join it. After a mask
        of more axes, older PyTorch releases apply a number to the wrong axis.
        """
        for changes in self.direct_writes(has_one_axis=has_one_axis):
            yield Rewrite(self._summary, changes)
        if changes := self.written_back():
            yield Rewrite("put the copy back when it is done", changes)

    @property
    def _summary(self) -> str:
        return "assign through one index, which writes to the original" if self.is_indexed else "write to the original"

    # One statement in place of the lost write

    def direct_writes(self, *, has_one_axis: bool = False) -> Iterator[list[Change]]:
        if not self.has_cures or not self.is_written_at_once:
            return
        code, statement = self.code, self.statement
        if isinstance(statement, ast.Assign) and statement.targets == [self.written]:  # `t[i].data = v`
            yield code.replace(statement, self._put_back(code.text(statement.value)))
        is_flat = self.is_indexed and (has_one_axis or _is_flat_literal(self.made.slice))
        if is_flat and (joined := self._joined_index(only_constants=True)):
            yield joined
        call = statement.value if isinstance(statement, ast.Expr) else None
        if not isinstance(call, ast.Call) or target_of(call) is not self.written:
            return
        if line := self._assignment(call):
            yield code.replace(statement, line)
        elif is_repeatable(self.made) and (value := self._new_values(call)):
            yield code.replace(statement, self._put_back(value))

    def guesses(self) -> Iterator[list[Change]]:
        """Neater edits that are right only for some indices and dtypes, so a run must judge them."""
        if not self.has_cures or not self.is_written_at_once or not is_repeatable(self.made):
            return
        outer = parent_of(self.made)
        if joined := self._joined_index(only_constants=False):
            yield joined
        elif self._is_indexed_again and isinstance(self.made.slice, ast.Name | ast.Attribute):
            yield self.code.replace(outer, f"{self._target}[{self._index(self.made)}[{self._index(outer)}]]")
        if callee_of(self.made) in CONVERSIONS | {"contiguous"} and isinstance(self.statement, ast.Expr):
            yield self.code.replace(self.made, self.code.tight(self.original))

    def _assignment(self, call: ast.Call) -> str | None:
        """`t[i] = b` for `t[i].copy_(b)`, and the like. The index is evaluated once."""
        operands, name = operands_of(call), callee_of(call) or ""
        if call.keywords or operands[:1] != [self.written] or len(operands) > 2:
            return None
        value = self.code.text(operands[1]) if operands[1:] else _CONSTANT_FILLS.get(name)
        if self.is_indexed and value and name in _SIGNS:
            return f"{self._target}[{self._index(self.made)}] {_SIGNS[name]}= {value}"
        if self.is_indexed and value and name in ("copy_", "fill_", "constant_", *_CONSTANT_FILLS):
            return self._put_back(value)
        if value and name == "copy_" and callee_of(self.made) in RESHAPES - {"contiguous"}:
            return f"{self._target}.copy_({self.code.tight(operands[1])}.reshape_as({self._target}))"
        return None

    def _new_values(self, call: Any) -> str | None:
        """An expression for what the call, or chain of calls, leaves in the copy."""
        if keyword_of(call, "out") is not None:
            others = [each for each in (*call.args, *call.keywords) if each is not parent_of(self.written)]
            return f"{self.code.text(call.func)}({', '.join(map(self.code.text, others))})"
        chain: list[Any] = [each for each in ancestors(self.written) if isinstance(each, ast.Call)]
        if not all(operator(callee_of(each) or "").write in (Write.UPDATE, Write.FILL) for each in chain):
            return None
        if not all(map(_has_equal_twin, chain)):
            return self.code.text(call)  # an in-place call returns its tensor
        calls = (f".{each.func.attr[:-1]}({self.code.arguments(each)})" for each in chain)
        return self.code.text(self.written) + "".join(calls)

    @property
    def _is_indexed_again(self) -> bool:
        outer = parent_of(self.made)
        return self.is_indexed and isinstance(outer, ast.Subscript) and isinstance(outer.ctx, ast.Store)

    def _joined_index(self, *, only_constants: bool) -> list[Change]:
        """`t[rows, 0]` for `t[rows][:, 0]`."""
        outer = parent_of(self.made)
        if not self._is_indexed_again or isinstance(self.made.slice, ast.Tuple):
            return []
        rest = re.fullmatch(r":\s*,\s*(.*)|(\.\.\.\s*,.*)", self._index(outer), re.DOTALL)
        if not rest or (only_constants and not all(map(_is_slice_or_number, outer.slice.elts))):
            return []
        return self.code.replace(outer, f"{self._target}[{self._index(self.made)}, {rest[1] or rest[2]}]")

    # The copy under a name, and one more statement that puts it back

    def written_back(self) -> list[Change]:
        """This says what is meant, however the write is spelt."""
        if not self.has_cures or not is_repeatable(self.original):
            return []
        code, made = self.code, self.made
        variable = None if self.is_written_at_once else destination_of(made)
        last = self.statement if self.is_written_at_once else self._last_use(variable)
        if last is None or (self.is_written_at_once and _has_several_targets(last)):
            return []
        lines, copy, index = [], code.text(made), None
        if not is_repeatable(made):
            if not self.is_indexed or isinstance(made.slice, ast.Tuple):
                return []
            index = code.fresh_name(made, "index")
            lines.append(f"{index} = {code.text(made.slice)}")
            copy = f"{code.tight(self.original)}[{index}]"
        if isinstance(variable, ast.Name) and chain_end(made) is made:
            name, changes = variable.id, code.replace(made, copy) if index else []
        else:
            name = code.fresh_name(made, "part")
            lines.append(f"{name} = {copy}")
            changes = code.replace(made, name)
        before = code.before(made, *lines) if lines else []
        return before + changes + code.after(last, self._put_back(name, index))

    def _last_use(self, variable: ast.AST | None) -> ast.stmt | None:
        """The statement after which the variable can be put back. None if the original or the index change before."""
        if not isinstance(variable, ast.Name):
            return None
        span = _while_in_use(variable.id, self.statement)
        if len(span) == 1 or any(_rebinds(each, name) for each in span for name in names_in(self.made)):
            return None
        inside = [part for each in span[1:] for part in ast.walk(each) if isinstance(part, ast.stmt)]
        written = {ast.unparse(holder) for each in inside if (holder := holder_of(target_in(each)))}
        if not written.isdisjoint(ast.unparse(each) for each in ast.walk(self.made) if isinstance(each, ast.expr)):
            return None
        calls = (each.value for each in inside if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call))
        if any(_may_change(each, self.original) for each in calls):
            return None
        if any(isinstance(each, ast.Return | ast.Break | ast.Continue) for each in inside):
            return None
        last: ast.stmt = span[-1]
        while isinstance(last, ast.With):  # as under `no_grad`
            last = last.body[-1]
        return last

    # Pieces of source

    @property
    def _target(self) -> str:
        return self.code.tight(self.original) + self.suffix

    def _index(self, node: ast.Subscript) -> str:
        source = self.code.source
        text = source.text[source.span(node.value)[1] : source.span(node)[1] - 1]
        if "#" in text:  # a comment would swallow the closing bracket
            text = ast.unparse(ast.Subscript(ast.Name("x"), node.slice))[:-1]
        return text.partition("[")[2].strip()

    def _put_back(self, copy: str, index: str | None = None) -> str:
        if self.is_indexed:
            return f"{self._target}[{index or self._index(self.made)}] = {copy}"
        name = callee_of(self.made) or ""
        if name in ALWAYS_COPY:
            arguments = self.code.arguments(self.made, skip=0 if is_method_call(self.made) else 1)
            return ALWAYS_COPY[name].format(original=self._target, copy=copy, arguments=arguments)
        if name in RESHAPES - {"contiguous"}:
            copy += f".view_as({self._target})"
        return f"{self._target}.copy_({copy})"


def is_repeatable(node: ast.AST) -> bool:
    """Whether evaluating it again surely gives the same. An unknown function may be random, or keep state."""
    return all(_is_pure(each) for each in ast.walk(node) if isinstance(each, ast.Call))


def _is_pure(call: ast.Call) -> bool:
    name = callee_of(call) or ""
    if isinstance(call.func, ast.Name) and qualified_name(call.func) is None:
        return name in _PURE_BUILTINS
    if is_self(getattr(call.func, "value", call)):  # `self.select()` only shares its name with an operator
        return False
    return bool(operator(name).namespaces) and not operator(name).may_be_random and not is_in_place(name)


def _may_change(call: ast.Call, tensor: ast.AST) -> bool:
    """Whether a call that is made for its effect is no operator, and is given the tensor or its owner."""
    name = callee_of(call) or ""
    if name == "print" or operator(name).namespaces or is_in_place(name):
        return False
    parts = {ast.unparse(each) for each in ast.walk(tensor) if isinstance(each, ast.Name | ast.Attribute)}
    return any(ast.unparse(each) in parts for each in (*operands_of(call), *(word.value for word in call.keywords)))


def _has_equal_twin(call: ast.Call) -> bool:
    """Whether the call without its underscore gives the same. With a tensor for an argument, its dtype may differ."""
    name = (callee_of(call) or "")[:-1]
    arguments = [*call.args, *(each.value for each in call.keywords)]
    is_plain = name in TWINS and operator(name).dtype is None and is_method_call(call)
    return is_plain and all(map(_is_slice_or_number, arguments))


def _is_slice_or_number(node: ast.expr) -> bool:
    return isinstance(getattr(node, "operand", node), ast.Slice | ast.Constant)


def _is_flat_literal(index: ast.expr) -> bool:
    return isinstance(index, ast.List) and all(map(_is_slice_or_number, index.elts))


def _has_several_targets(statement: ast.stmt) -> bool:
    """Putting back the copy of one could undo what the others write."""
    targets = getattr(statement, "targets", [])
    return len(targets) > 1 or any(isinstance(each, ast.Tuple | ast.List) for each in targets)


def _while_in_use(name: str, statement: ast.stmt) -> list[Any]:
    """The statement and those after it, up to the last that mentions the variable before one binds it anew."""
    block, first = place_of(statement)
    rebinding = next(_new_bindings_of(name, statement).since(end_of(statement)), None)
    last = first
    for use in nodes_with(module_of(statement), variable_name, name).since(end_of(statement)):
        holder = next((each for each in ancestors(use) if block_of(each) is block), None)
        if holder is None or (rebinding and start_of(rebinding) < end_of(holder)):
            break
        last = place_of(holder)[1]
    return block[first : last + 1]


def _rebinds(statement: ast.stmt, name: str) -> bool:
    return bool(_new_bindings_of(name, statement).between(start_of(statement), end_of(statement)))


def _new_bindings_of(name: str, near: ast.AST) -> Nodes:
    return variable_of(name, near).bindings_that(binds_anew)
