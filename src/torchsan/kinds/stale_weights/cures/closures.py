"""Carries a forward pass from the function that computes a loss to the one that steps, as an inner function.

    def losses(x):                          def losses(x):
        fake = G(x)                             fake = G(x)
        g_loss = -D(fake).mean()
        return d_loss(fake), g_loss             def compute_g_loss():
                                                    return -D(fake).mean()

                                                return d_loss(fake), compute_g_loss

Each rewrite here changes a signature, so it is made only for a function with one caller. It is empty otherwise.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from torchsan.fix.plan import FixContext, NoEdit
from torchsan.kinds.stale_weights.cures import moving
from torchsan.kinds.stale_weights.cures.dataflow import free_name, jumps_out, reads
from torchsan.kinds.stale_weights.cures.helpers import Helper
from torchsan.kinds.stale_weights.cures.replay import Replay
from torchsan.kinds.stale_weights.cures.stale_pass import holds_any
from torchsan.syntax.bindings import argument_for
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import block_of, is_within, names_in, parent_of, statement_of
from torchsan.syntax.scopes import variable_of


def _definition(name: str, replay: Replay, result: str) -> list[Change]:
    """The inner function, above the replay's destination."""
    try:
        code, lines = code_of(replay.destination), replay.as_function_body()
    except NoEdit:
        return []
    if moving.on_own_lines([*replay.moved, replay.destination]):
        return []
    if lines and lines[-1].startswith(f"{result} = "):
        lines[-1] = "return " + lines[-1].removeprefix(f"{result} = ")
    else:
        lines.append(f"return {result}")
    block = block_of(replay.destination)
    above = [each for each in block[: block.index(replay.destination)] if each not in replay.moved][-1:]
    has_gap = not above or not code.source.lines[above[0].end_lineno].strip()
    lines = [*([] if has_gap else [""]), f"def {name}():", *moving.indented(lines, code.step()), ""]
    return moving.cut(replay.moved) + moving.paste_before(replay.destination, lines)


def _stale_values(values: Sequence[Any], statement: Any, forward: Sequence[Any], fixed: Sequence[Any]) -> list[Any]:
    replay = Replay(statement, forward, fixed, reads(statement))
    names = [each for each in values if isinstance(each, ast.Name) and replay.last_writer(each.id) in replay.stale]
    return [each for each in values if each in names or holds_any(each, forward)]


def _items(node: Any) -> list[Any]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def returned(context: FixContext, helper: Helper, forward: Sequence[Any], fixed: Sequence[Any]) -> list[Change]:
    """The helper returns an inner function in place of its stale results, and its caller calls that at once."""
    last, statement = helper.body[-1], statement_of(helper.call)
    if not isinstance(last, ast.Return) or last.value is None or any(map(jumps_out, helper.body[:-1])):
        return []
    if not isinstance(statement, ast.Assign) or statement.value is not helper.call or len(statement.targets) > 1:
        return []
    values, targets = _items(last.value), _items(statement.targets[0])
    if len(values) != len(targets) or helper.has_other_callers(context) or isinstance(last.value, ast.Dict):
        return []
    late = _stale_values(values, last, forward, fixed)
    receivers = [target for value, target in zip(values, targets, strict=True) if value in late]
    if not late or not all(isinstance(each, ast.Name) for each in receivers) or moving.on_own_lines([statement]):
        return []
    replay = Replay(last, forward, fixed, reads(last), lambda read: any(is_within(read, each) for each in late))
    wish = f"compute_{receivers[0].id.strip('_') or 'loss'}"
    inner, outer = free_name(wish, last), free_name(wish, statement)
    if not (changes := _definition(inner, replay, ", ".join(map(code_of(last).text, late)))):
        return []
    changes += _in_place_of(late, values, inner) + _in_place_of(receivers, targets, outer)
    call = f"{', '.join(each.id for each in receivers)} = {outer}()"
    return changes + moving.paste_after(statement, [moving.indentation_of(statement) + call])


def _in_place_of(gone: list[Any], items: list[Any], name: str) -> list[Change]:
    """The name takes the place of the first of these items, and the others are dropped."""
    code = code_of(gone[0])
    changes = code.replace(gone[0], name)
    for each in gone[1:]:
        changes += code.splice(code.source.span(items[items.index(each) - 1])[1], code.source.span(each)[1], "")
    return changes


def passed(context: FixContext, helper: Helper, forward: Sequence[Any], fixed: Sequence[Any]) -> list[Change]:
    """The helper takes an inner function in place of its one stale argument, and calls that first."""
    statement, first = statement_of(helper.call), helper.body[0]
    arguments = {argument_for(each, helper.call): each for each in helper.parameters}
    late = _stale_values([each for each in arguments if each], statement, forward, fixed)
    if len(late) != 1 or not isinstance(late[0], ast.Name) or helper.has_other_callers(context):
        return []
    argument, parameter, code = late[0], arguments[late[0]], code_of(statement)
    if moving.on_own_lines([first]):
        return []
    is_logged = any(not is_within(each, statement) for each in later_reads(argument.id, statement))
    hands_back = is_logged and isinstance(statement, ast.Expr) and statement.value is helper.call
    hands_back &= not any(map(jumps_out, helper.body)) and len(helper.variable(parameter.arg).bindings) == 1

    def sees_new_value(read: Any) -> bool:
        return read is argument or (hands_back and read.id == argument.id)

    replay = Replay(statement, forward, fixed, reads(statement), sees_new_value)
    match replay.statements:
        case [ast.Assign([ast.Name()], ast.Call(ast.Name(outer), [], []))]:  # it is an inner function already
            changes = moving.cut(replay.moved)
        case _:
            outer = free_name(f"compute_{argument.id}", statement)
            if not (changes := _definition(outer, replay, argument.id)):
                return []
    changes += code.replace(argument, outer)
    inner = f"compute_{parameter.arg}"
    inner = free_name(inner, first) if inner in names_in(helper.function) else inner
    changes += code_of(first).replace(parameter, inner) + moving.paste_before(first, [f"{parameter.arg} = {inner}()"])
    if isinstance(keyword := parent_of(argument), ast.keyword):
        start = code.source.span(keyword)[0]
        changes += code.splice(start, start + len(parameter.arg), inner)
    if hands_back:
        changes += code.wrap(statement, f"{argument.id} = ", "")[:1]
        changes += moving.paste_after(helper.body[-1], [f"{moving.indentation_of(first)}return {parameter.arg}"])
    return changes


def unpacked(helper: Helper) -> list[Change]:
    """Give names to the values of `helper(*losses)` or `helper(*compute_losses())`, so that one can be followed."""
    call, statement, code = helper.call, statement_of(helper.call), code_of(helper.call)
    if not call.args or not isinstance(starred := call.args[-1], ast.Starred) or call.keywords:
        return []
    names: list[str] = []
    for each in (each for each in helper.parameters if argument_for(each, call) is None):
        names.append(free_name(each.arg, call, names))
    if len(names) < 2 or helper.function.args.defaults:
        return []
    listed, value = ", ".join(names), starred.value
    if isinstance(value, ast.Name):
        variable = variable_of(value.id, value)
        if len(variable.reads) == len(variable.bindings) == 1 and isinstance(
            parent_of(variable.bindings[0]), ast.Assign
        ):
            return code.replace(variable.bindings[0], listed) + code.replace(starred, listed)
    return code.before(statement, f"{listed} = {code.text(value)}") + code.replace(starred, listed)
