"""Brings the statements of a helper function to the place where a cure can reorder them."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Sequence
from typing import Any, NamedTuple

from torchsan.fix.plan import FixContext, NoEdit
from torchsan.kinds.stale_weights.cures.dataflow import free_name, jumps_out, path_of, variable_in, writes
from torchsan.kinds.stale_weights.cures.moving import (
    body_lines,
    cut,
    indentation_of,
    indented,
    paste_after,
    renamed,
    replace_by,
)
from torchsan.syntax.bindings import argument_for
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.nodes import callee_of, module_of, names_in, parent_of, scope_of, statement_of, words_in
from torchsan.syntax.scopes import Variable, variable_of


class Helper(NamedTuple):
    """A call, and the plain function or method of the user's that it ran."""

    call: ast.Call
    function: ast.FunctionDef

    @property
    def body(self) -> list[Any]:
        """Without the docstring."""
        return self.function.body[ast.get_docstring(self.function) is not None :]

    @property
    def parameters(self) -> list[ast.arg]:
        arguments = self.function.args
        return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]

    def variable(self, name: str) -> Variable:
        return variable_of(name, self.function.body[0])

    def value_of(self, parameter: ast.arg) -> ast.expr | None:
        """Its argument, or else its default if that is a constant."""
        arguments, call = self.function.args, self.call
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults: dict[ast.arg, Any] = dict(zip(reversed(positional), reversed(arguments.defaults), strict=False))
        defaults |= zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        is_unpacked = any(isinstance(each, ast.Starred) for each in call.args)
        is_unpacked |= any(each.arg is None for each in call.keywords)
        has_default = not is_unpacked and isinstance(defaults.get(parameter), ast.Constant)
        return argument_for(parameter, call) or (defaults[parameter] if has_default else None)

    def has_effects(self) -> bool:
        """Whether a second call might count, log or clear something twice."""
        for each in (each for statement in self.body for each in ast.walk(statement)):
            if isinstance(each, ast.Expr | ast.AugAssign):
                variables = [self.variable(variable_in(path)) for path in writes(each)]
                if not variables or any(own.scope is not self.function or own.is_argument for own in variables):
                    return True
        return False

    def has_other_callers(self, context: FixContext) -> bool:
        """Whether any file that ran mentions its name again, or defines it again."""
        name, trees = self.function.name, [code.tree for code in context.codes()]
        definitions = [each for tree in trees for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)]
        mentions = sum(words_in(tree).count(name) for tree in trees)
        return mentions != 1 or [each.name for each in definitions].count(name) != 1


def helper_of(call: Any, inside: ast.AST) -> Helper | None:
    """None unless the call names the function around `inside`, as that of a module does not."""
    function = scope_of(inside)
    if not isinstance(function, ast.FunctionDef) or callee_of(call) != function.name:
        return None
    is_plain = set(map(ast.unparse, function.decorator_list)) <= {"staticmethod"}
    return Helper(call, function) if is_plain and not function.args.vararg and not function.args.kwarg else None


def is_simple(node: ast.AST) -> bool:
    """Whether it can be written several times in place of once."""
    if isinstance(node, ast.Subscript):
        return is_simple(node.value) and is_simple(node.slice)
    if isinstance(node, ast.Attribute):
        return is_simple(node.value)
    return isinstance(node, ast.Name | ast.Constant)


def outer_names_agree(statements: Sequence[Any], there: ast.AST) -> bool:
    """Whether what these statements take from outside their function means the same at another node."""
    for name in (each for statement in statements for each in ast.walk(statement) if isinstance(each, ast.Name)):
        ours, theirs = variable_of(name.id, name), variable_of(name.id, there)
        if ours is theirs or ours.scope is not module_of(name):
            continue
        origins = [[ast.unparse(_import_of(each)) for each in variable.bindings] for variable in (ours, theirs)]
        is_imported = all(isinstance(each, ast.alias) for each in ours.bindings)
        if origins[0] != origins[1] or not is_imported or not (ours.bindings or hasattr(builtins, name.id)):
            return False
    return True


def _import_of(binding: ast.AST) -> ast.AST:
    if isinstance(binding, ast.alias) and isinstance(statement := parent_of(binding), ast.ImportFrom):
        return ast.ImportFrom(statement.module, [binding], statement.level)
    return binding


def own_variables(helper: Helper, statements: Sequence[Any]) -> list[Variable]:
    names = dict.fromkeys(name for each in statements for name in sorted(names_in(each)))
    return [helper.variable(name) for name in names if helper.variable(name).scope is helper.function]


def arguments_by_variable(helper: Helper, statements: Sequence[Any]) -> dict[Variable, str]:
    """The parameters that the helper never binds anew, with the simple arguments that can stand in their place."""
    tests = [each.test for part in statements for each in ast.walk(part) if isinstance(each, ast.If | ast.IfExp)]
    found = {}
    for parameter in helper.parameters:
        argument, variable = helper.value_of(parameter), helper.variable(parameter.arg)
        if isinstance(argument, ast.Constant) and any(parameter.arg in names_in(each) for each in tests):
            continue  # nobody writes `if 0.5 is not None`
        if argument is not None and is_simple(argument) and len(variable.bindings) == 1:
            found[variable] = code_of(argument).text(argument)
    return found


def inlined(helper: Helper) -> list[Change]:
    """The helper's body in place of the call. The helper stays, since other code may call it."""
    call, statement, body = helper.call, statement_of(helper.call), helper.body
    result = body.pop().value if isinstance(body[-1], ast.Return) else None
    if not _can_inline(helper, body):
        raise NoEdit(f"the statements to reorder lie in `{helper.function.name}`, and cannot be taken out of it")
    body = _taken_branches(helper, body)
    renaming = arguments_by_variable(helper, body)
    assigned = [each for each in helper.parameters if helper.variable(each.arg) not in renaming]
    renaming |= _results_as_targets(helper, result, statement)
    for name in [*(each.arg for each in assigned), *(path for each in body for path in sorted(writes(each)))]:
        if helper.variable(name).scope is helper.function and helper.variable(name) not in renaming:
            renaming[helper.variable(name)] = free_name(name, call, renaming.values())
    lines = _assignments(helper, assigned, renaming) + body_lines(body, renaming)
    right = renamed(parent_of(result), renaming).removeprefix("return").strip() if result else "None"
    source = code_of(call).source
    left = source.text[source.span(statement)[0] : source.span(call)[0]]
    has_work = isinstance(result, ast.Call) and callee_of(result) not in ("item", "detach", "float")
    if (left or has_work) and left.rstrip(" =") != right:
        lines += (left + right).split("\n")
    return replace_by(statement, lines)


def _taken_branches(helper: Helper, block: list[Any]) -> list[Any]:
    """The block, with each `if` that a constant argument decides replaced by its branch."""
    values = {
        each.arg: helper.value_of(each) for each in helper.parameters if len(helper.variable(each.arg).bindings) == 1
    }
    constants = {name: each.value for name, each in values.items() if isinstance(each, ast.Constant)}
    found = []
    for each in block:
        match each:
            case ast.If(ast.Name(name)) if name in constants:
                holds = bool(constants[name])
            case ast.If(ast.Compare(ast.Name(name), [ast.IsNot()], [ast.Constant(None)])) if name in constants:
                holds = constants[name] is not None
            case _:
                found.append(each)
                continue
        found += _taken_branches(helper, each.body if holds else each.orelse)
    return found


def _assignments(helper: Helper, parameters: list[ast.arg], renaming: dict[Variable, str]) -> list[str]:
    """The lines that give these parameters their arguments."""
    lines, unpacked = [], []
    for parameter in parameters:
        name = renaming[helper.variable(parameter.arg)]
        if (value := helper.value_of(parameter)) is None:
            unpacked.append(name)
        else:
            lines.append(f"{name} = {code_of(value).text(value)}")
    if unpacked:
        last = helper.call.args[-1] if helper.call.args else None
        if not isinstance(last, ast.Starred) or len(unpacked) < 2 or helper.function.args.defaults:
            raise NoEdit(f"torchsan cannot tell what `{helper.function.name}` gets for `{unpacked[0]}`")
        lines.append(f"{', '.join(unpacked)} = {code_of(last).text(last.value)}")
    return [line for each in lines for line in each.split("\n")]


def _can_inline(helper: Helper, body: list[Any]) -> bool:
    statement = statement_of(helper.call)
    if (
        not isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign | ast.Return)
        or statement.value is not helper.call
    ):
        return False
    nodes = (each for part in body for each in ast.walk(part))
    if any(isinstance(each, ast.Global | ast.Nonlocal | ast.FunctionDef | ast.ClassDef) for each in nodes):
        return False
    is_alone = code_of(statement).indentation(statement) is not None
    return is_alone and not any(map(jumps_out, body)) and outer_names_agree(helper.body, statement)


def _results_as_targets(helper: Helper, result: Any, statement: Any) -> dict[Variable, str]:
    """A variable that is returned takes the name that the caller gives to it."""
    if result is None or not isinstance(statement, ast.Assign):
        return {}
    values, targets = (getattr(each, "elts", [each]) for each in (result, statement.targets[0]))
    found = {}
    for value, target in zip(values, targets, strict=True) if len(values) == len(targets) else ():
        if isinstance(value, ast.Name) and isinstance(target, ast.Name) and target.id != "_":
            variable = helper.variable(value.id)
            is_free = target.id not in names_in(helper.call)
            if is_free and variable.scope is helper.function and not variable.is_argument:
                found[variable] = target.id
    return found


def tail_moved_out(context: FixContext, helper: Helper, first: ast.AST) -> list[Change]:
    """The helper's statements from the one around `first` on, moved behind its only call. Empty if they cannot be."""
    body, statement = helper.body, statement_of(helper.call)
    result = body.pop() if isinstance(body[-1], ast.Return) else None
    at = next((at for at, each in enumerate(body) if first in ast.walk(each)), 0)
    tail, renaming = body[at:], arguments_by_variable(helper, body[at:])
    if (
        not at
        or helper.has_other_callers(context)
        or any(map(jumps_out, body))
        or not outer_names_agree(tail, statement)
    ):
        return []
    if not isinstance(statement, ast.Expr | ast.Assign) or not set(own_variables(helper, tail)) <= renaming.keys():
        return []
    written = {each for part in [*tail, *getattr(statement, "targets", [])] for each in writes(part)}
    if written & {*renaming.values(), *(path_of(each) or "" for each in ast.walk(result or ast.Pass()))}:
        return []
    if any(code_of(each).indentation(each) is None for each in (*tail, statement)):
        return []
    return cut(tail) + paste_after(statement, indented(body_lines(tail, renaming), indentation_of(statement)))
