"""Steps through statements, and into the functions that they call."""

import ast
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from torchsan.lint import calls, contexts
from torchsan.lint.assignments import Assigner
from torchsan.lint.autograd import unknown_result
from torchsan.lint.conditions import condition_of
from torchsan.lint.events import Listener
from torchsan.lint.imports import describe_class, imported_by
from torchsan.lint.state import PROGRAM_DEPTH, Exit
from torchsan.lint.tracking import inside, join, lose_track
from torchsan.lint.values import (
    CallArgs,
    Class,
    Const,
    Frame,
    Function,
    Imported,
    Instance,
    ListValue,
    Number,
    ProgramPoint,
    Tensor,
    Value,
    Variables,
    truth,
)

_MOST_STEPS = 20_000  # statements in one pass, after which calls are not followed and loops turn once
_MOST_MEMBERS = 4  # of a list, that a loop is followed through
_MOST_LINES = 30  # of a function that is followed from one that is checked alone
_YIELD = re.compile(r"\byield\b")
_TENSOR = re.compile(r"torch\.(Float|Long|Int|Bool)?Tensor")


class Interpreter(Assigner):
    """Steps through a program without running it, and emits what happens to its tensors."""

    steps = 0
    last_return: ProgramPoint | None = None

    def execute(self, body: Sequence[ast.stmt]) -> Exit:
        for statement in body:
            self.statement = statement
            self.steps += 1
            handler = _HANDLERS.get(type(statement))
            if handler and (exit := handler(self, statement)):
                return exit
        return None

    def invoke(self, function: Function, call: CallArgs) -> Value:
        node, frame = function.node, self.frame
        decorators = getattr(node, "decorator_list", ())
        is_start = frame.depth == 0 and not self.is_whole
        if not is_start and not self._may_enter(function):
            self._forget_attributes(function.bound)
            self.may_have_frozen |= self.file.importer.may_freeze(function)
            return unknown_result(self, call.values(), call.node)
        if self.is_whole:
            self.file.followed.add(node)
        self.file.importer.enter(function)
        inner = Frame(function.source, [node], Variables(), function, self.point(call.node), frame.depth + 1)
        before = self.statement, self.branch, self.mode
        self.frame = inner
        for decorator in decorators:
            self.mode = contexts.mode_inside(self, decorator)
        kinds = [decorator.id for decorator in decorators if isinstance(decorator, ast.Name)]
        args = call.args
        if function.bound and "staticmethod" not in kinds:
            args = [Tensor() if "classmethod" in kinds else function.bound, *args]
        self._bind_parameters(node.args, CallArgs(call.node, args, call.kwargs, call.complete))
        if isinstance(node, ast.Lambda):
            inner.returned.append(self.evaluate(node.body))
        elif self.execute(node.body) is None:
            inner.returned.append(Const(None))
        self.frame, (self.statement, self.branch, mode) = frame, before
        self.mode = mode if decorators else self.mode
        return reduce(join, inner.returned) if inner.returned else Tensor()

    def _may_enter(self, function: Function) -> bool:
        if self.frame.depth >= self.max_depth or self.steps > _MOST_STEPS:
            return False
        node = function.node
        if not self.follows_imports and function.outer.is_imported:
            return False
        if isinstance(node, ast.AsyncFunctionDef) or not self._has_plain_decorators(function):
            return False
        text = self.file.importer.text_of(function)
        is_long = (
            self.max_depth < PROGRAM_DEPTH and sum(1 for line in text.split("\n") if line.strip(' "')) > _MOST_LINES
        )
        if is_long or ("yield" in text and _YIELD.search(text)):
            return False
        frame: Frame | None = self.frame
        while frame and (frame.function is None or frame.function.node is not node):
            frame = frame.caller.frame if frame.caller else None
        return frame is None  # no recursion

    def _has_plain_decorators(self, function: Function) -> bool:
        decorators = getattr(function.node, "decorator_list", ())
        frame = self.frame
        if decorators:  # their names are those of the place where the function is defined
            self.frame = Frame(function.source, [], Variables(), function)
        is_plain = all(contexts.is_transparent(self, decorator) for decorator in decorators)
        self.frame = frame
        return is_plain

    def _forget_attributes(self, value: Value | None) -> None:
        """A method that is not followed may set any attribute."""
        if isinstance(value, Instance):
            lose_track(value)
            for name, held in list(value.attrs.items()):
                if not isinstance(held, Instance) and not (isinstance(held, Tensor) and held.is_parameter):
                    self.store(value.attrs, name, Tensor())

    def _bind_parameters(self, parameters: ast.arguments, call: CallArgs) -> None:
        positional = [*parameters.posonlyargs, *parameters.args]
        defaults = [None] * (len(positional) - len(parameters.defaults)) + [
            *parameters.defaults,
            *parameters.kw_defaults,
        ]
        kwargs = dict(call.kwargs)
        for position, (parameter, default) in enumerate(zip(positional + parameters.kwonlyargs, defaults, strict=True)):
            is_given = position < min(len(call.args), len(positional))
            value = call.args[position] if is_given else kwargs.pop(parameter.arg, None)
            if value is None:
                value = self.evaluate(default) if default and call.complete else Tensor()
            if isinstance(value, Tensor) and parameter.annotation and self._is_tensor_type(parameter.annotation):
                self.mark_tensor(value)
            self.bind(parameter.arg, value)
        for value in (*call.args[len(positional) :], *kwargs.values()):
            lose_track(value)
        for rest in (parameters.vararg, parameters.kwarg):
            if rest:
                self.bind(rest.arg, Tensor())

    def _is_tensor_type(self, annotation: ast.expr) -> bool:
        first, *rest = _dotted(annotation).split(".")
        value = self.lookup(first) if first.isidentifier() else None
        return isinstance(value, Imported) and _TENSOR.fullmatch(".".join([value.name, *rest])) is not None

    def _with(self, node: ast.With | ast.AsyncWith) -> Exit:
        outer = self.mode
        for item in node.items:
            inner = contexts.mode_inside(self, item.context_expr)
            self.evaluate(item.context_expr)
            self.mode = inner
            if item.optional_vars:
                self.assign(item.optional_vars, Tensor())
        exit = (
            self.fork([partial(self.execute, node.body), lambda: None])
            if inner.expects_error
            else self.execute(node.body)
        )
        self.mode = outer
        return exit

    def _if(self, node: ast.If) -> Exit:
        value = self.evaluate(node.test)
        if (test := truth(value)) is not None:
            return self.execute(node.body if test else node.orelse)
        if isinstance(value, Tensor):
            self.emit(Listener.on_read, [value], "bool", node.test)
        sides = [partial(self.execute, node.body), partial(self.execute, node.orelse)]
        return self.fork(sides, condition_of(node.test, self.lookup))

    def _try(self, node: ast.Try | ast.TryStar) -> Exit:
        def attempt() -> Exit:
            outer = self.mode
            expects = any(handler.type and "RuntimeError" in ast.dump(handler.type) for handler in node.handlers)
            self.mode = outer._replace(probing=True, expects_error=expects or outer.expects_error)
            exit = self.execute(node.body)
            self.mode = outer
            return exit or self.execute(node.orelse)

        if not node.handlers:
            exit = self.execute(node.body)
        elif all(isinstance(line, ast.Import | ast.ImportFrom) for line in node.body):
            exit = attempt()
        else:
            exit = self.fork([attempt, *(partial(self.execute, handler.body) for handler in node.handlers)])
        return self.execute(node.finalbody) or exit

    def _match(self, node: ast.Match) -> Exit:
        lose_track(self.evaluate(node.subject))

        def take(case: ast.match_case) -> Exit:
            for pattern in ast.walk(case.pattern):
                if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                    self.bind(name, Tensor())
            return self.execute(case.body)

        return self.fork([*(partial(take, case) for case in node.cases), lambda: None])

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        """Follow a few turns: one for each known member, and more while a turn leaves something to the next."""
        source = node.test if isinstance(node, ast.While) else node.iter
        iterable = self.evaluate(source)
        turns = [iterable] if isinstance(node, ast.While) else self._turns(iterable, source)
        is_open = len(turns) == 1 and not (isinstance(iterable, ListValue) and iterable.exact) and _is_data(turns[0])
        start, branch, effects, retained = self.frame.names.moment, self.branch, self.effects, self.retained
        self.loops += 1
        for number, value in enumerate(turns):
            if not isinstance(node, ast.While):
                self.statement = node
                self.assign(node.target, value)
            exit = self.execute(node.body)
            self.branch = branch
            if exit not in (None, "continue") or self.steps > _MOST_STEPS:
                break
            # With a retained graph, the weights that one turn saves and the next steps are needed in the third.
            wanted = 3 if self.retained > retained else 2 if self.effects > effects else 1
            if is_open and number + 1 < wanted and self.loops <= 3:
                turns.append(self._turns(iterable, source)[0] if isinstance(iterable, Tensor) else _another(value))
        self.loops -= 1
        for name, value in self.frame.names.changed_since(start).items():
            if isinstance(value, Const):  # later turns may change it again
                self.bind(name, Tensor())
        if node.orelse:
            self.fork([partial(self.execute, node.orelse), lambda: None])

    def _turns(self, iterable: Value, node: ast.expr) -> list[Value]:
        taken = calls.members(self, iterable, node)
        count = _MOST_MEMBERS if self.loops <= 1 else 1
        is_whole = isinstance(iterable, ListValue) and iterable.exact and iterable.in_order and len(taken) <= count
        if len(taken) > 1 and not is_whole and all(isinstance(value, Const) for value in taken):
            return [reduce(join, taken)]  # a turn that is left out may be the one that a test picks
        lose_track(ListValue(taken[count:]))
        return [Number() if isinstance(value, Number) else value for value in taken[:count]] or [Tensor()]

    def _expression(self, node: ast.Expr) -> None:
        value = self.evaluate(node.value)
        if node in self.file.displayed and isinstance(value, Tensor) and value.storage.is_named:
            lose_track(value)

    def _assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        if node.value is not None:
            value = self.evaluate(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.assign(target, value)

    def _return(self, node: ast.Return) -> Exit:
        self.frame.returned.append(self.evaluate(node.value) if node.value else Const(None))
        self.last_return = self.point(node)
        return "return"

    def _assert(self, node: ast.Assert) -> None:
        lose_track(self.evaluate(node.test))

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            self.assign(target, Tensor())

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            name, value = imported_by(node, alias, self.frame.source.path)
            self.frame.names[name] = value

    def _share(self, node: ast.Global | ast.Nonlocal) -> None:
        for name in node.names:
            frame = self.frame
            while frame.function and (frame is self.frame or isinstance(node, ast.Global) or name not in frame.names):
                frame = frame.function.outer
            if not frame.is_imported:
                self.frame.shared[name] = frame

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        outer = self.frame.function
        self.bind(node.name, self.define(node, f"{outer.name}.{node.name}" if outer else node.name))

    def _class(self, node: ast.ClassDef) -> None:
        self.bind(node.name, self.describe(node))

    def describe(self, node: ast.ClassDef) -> Class:
        bases = [self.file.importer.resolve(self.evaluate(base)) for base in node.bases]
        return describe_class(node, self.frame, bases)


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else str(node.value) if isinstance(node, ast.Constant) else ""


def _is_data(value: Value) -> bool:
    """Whether a loop may go on with new values like this one. Layers and weights come once each."""
    return not any(
        isinstance(member, Instance) or (isinstance(member, Tensor) and (member.is_parameter or member.storage.members))
        for member in inside(value, 2)
    )


def _another(value: Value) -> Value:
    """The next member of a stream, of which only the structure is known."""
    if isinstance(value, ListValue):
        return ListValue(list(map(_another, value.values)), value.exact, value.is_tuple)
    return Number() if isinstance(value, Number) else Tensor(isinstance(value, Tensor) and value.is_tensor)


_HANDLERS: dict[type[ast.AST], Callable[[Interpreter, Any], Exit]] = {
    ast.Expr: Interpreter._expression,
    ast.AugAssign: Interpreter.augment,
    ast.If: Interpreter._if,
    ast.Match: Interpreter._match,
    ast.Return: Interpreter._return,
    ast.Assert: Interpreter._assert,
    ast.Delete: Interpreter._delete,
    ast.ClassDef: Interpreter._class,
    ast.Raise: lambda state, node: "raise",
    ast.Break: lambda state, node: "break",
    ast.Continue: lambda state, node: "continue",
    **dict.fromkeys((ast.Assign, ast.AnnAssign), Interpreter._assign),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), Interpreter._loop),
    **dict.fromkeys((ast.With, ast.AsyncWith), Interpreter._with),
    **dict.fromkeys((ast.Try, ast.TryStar), Interpreter._try),
    **dict.fromkeys((ast.Import, ast.ImportFrom), Interpreter._import),
    **dict.fromkeys((ast.Global, ast.Nonlocal), Interpreter._share),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), Interpreter._function),
}
