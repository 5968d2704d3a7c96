"""Finds statements that drop the result of an out-of-place call."""

import ast
import re

from torchsan.kinds.unused_result import KIND
from torchsan.lint import tables
from torchsan.lint.rule import FunctionText, Rule, related
from torchsan.lint.state import ProgramState
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import is_within

_OUT_OF_PLACE = "|".join(sorted(tables.TWINS | tables.LAYOUT_TWINS | tables.NO_TWIN | tables.ACTIVATIONS | {"dropout"}))
_STATEMENT = re.compile(rf"\n[ \t]*[\w.]+(?:\[[^\n=]*\])?[\w.]*\.(?:{_OUT_OF_PLACE}|act\w*)\(")
_MEASURES = re.compile(r"time|perf_counter|profil|bench|warm|synchronize|warns|^test", re.IGNORECASE)


class UnusedResult(Rule):
    """Reports such a call where the program goes on to use the tensor, as if it had changed."""

    kind = KIND

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        return super().may_fire(function) or _STATEMENT.search(function.text) is not None

    def on_dropped_result(self, call: ast.Call, operation: str, is_method: bool) -> None:
        state = self.state
        receiver = (
            call.func.value if is_method and isinstance(call.func, ast.Attribute) else next(iter(call.args), None)
        )
        root = receiver
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if receiver is None or not isinstance(root, ast.Name) or state.mode.probing or _only_measures(state):
            return
        point, function = state.point(call), state.frame.function
        code = point.code
        later = [each for each in later_reads(root.id, call) if not is_within(each, call)]
        is_parameter = function is not None and any(argument.arg == root.id for argument in function.node.args.args)
        if not (later or receiver is not root or (is_parameter and operation in tables.TWINS)):
            return
        name = code.quote(receiver)
        help = [f"keep the result: `{name} = {point.quote()}`"]
        if is_method and operation in tables.TWINS:
            help.append(f"or work in place: `{code.quote_operand(receiver)}.{operation}_({code.arguments(call)})`")
        later.sort(key=lambda use: use.lineno < call.lineno)  # those of a loop's next turn come last
        read = later[0] if later and receiver is root and not point.source.cell else None
        also = related("read", "used here, unchanged", point._replace(node=read) if read else None)
        message = f"{operation} returns its result, and this statement drops it"
        self.found(point, f"`{name}` stays as it was", message=message, also=also, help=help)


def _only_measures(state: ProgramState) -> bool:
    """Whether the code around it times, warms up or tests calls, and so makes them for their own sake."""
    function = state.frame.function
    if function and _MEASURES.search(function.name.rpartition(".")[2]):
        return True
    for statement in state.frame.body:
        for node in ast.walk(statement):
            if isinstance(node, ast.For) and state.statement in node.body and ast.unparse(node.target) == "_":
                if all(isinstance(line, ast.Expr) for line in node.body):
                    return True
            elif (
                isinstance(node, ast.Call)
                and _MEASURES.search(ast.unparse(node.func))
                and abs(node.lineno - state.statement.lineno) <= 4
            ):
                return True
    return False


RULES = [UnusedResult]
