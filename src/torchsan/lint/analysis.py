"""Checks one file: first its top level, as a program, and then each function that this did not reach."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchsan.findings.finding import Finding
from torchsan.findings.registry import KINDS
from torchsan.lint.backward import propagate
from torchsan.lint.events import Backward, Listener
from torchsan.lint.rule import FunctionText, Rule
from torchsan.lint.state import LIBRARY_DEPTH, PROGRAM_DEPTH, FileContext
from torchsan.lint.statements import Interpreter
from torchsan.lint.tracking import lose_track, tensors_in
from torchsan.lint.values import CallArgs, Class, Const, Frame, Function, Imported, Instance, Tensor, Value
from torchsan.source.files import Source
from torchsan.syntax.code import LazyCodes

RULES: list[type[Rule]] = [each for kind in KINDS.values() if (part := kind.load("static")) for each in part.RULES]
_LOSS = re.compile(r"forward|training_step|\w*loss\w*")
_OTHER_FLOATS = ("float16", "float64", "half", "double", "autocast", "set_default")


def analyse(cells: Sequence[tuple[Source, ast.Module]]) -> list[Finding]:
    """The findings in a file, or in the cells of a notebook, which run in order. They are sorted by place."""
    text = "\n".join(source.text for source, _ in cells)
    if "torch" not in text:
        return []
    displayed: set[ast.AST] = {tree.body[-1] for source, tree in cells if source.cell and tree.body}
    one_precision = not any(word in text for word in _OTHER_FLOATS)
    one_device = "cuda" not in text and "device" not in text
    sets_inplace = ".inplace =" in text and re.search(r"(?<!self)\.inplace =", text) is not None
    file = FileContext({}, set(), displayed, one_precision, one_device, sets_inplace, LazyCodes(cells))

    top = Frame(cells[0][0], [tree for _, tree in cells], {"__name__": Const("__main__")})
    program = _start(file, top, True, is_whole=True)
    for top.source, tree in cells:
        program.execute(tree.body)
    program.emit(Listener.at_end)

    # What the top level did to its variables says nothing about the moment at which a function is called.
    names: dict[str, Value] = {
        name: value for name, value in top.names.items() if isinstance(value, Imported | Function | Class)
    }
    is_inference_only = "backward" not in text and any(
        isinstance(value, Instance) and value.is_module for value in top.names.values()
    )
    grad = None if is_inference_only or not program.mode.grad else True
    top.names = names
    for top.source, tree in cells:
        for function in _functions(program, tree.body, ""):
            if function.node not in file.followed:
                _check_alone(file, function, grad)
    return [file.findings[key] for key in sorted(file.findings)]


def _start(file: FileContext, top: Frame, grad: bool | None, *, is_whole: bool) -> Interpreter:
    interpreter = Interpreter(file, top, grad, is_whole=is_whole)
    interpreter.listeners = [rule(interpreter) for rule in RULES]
    return interpreter


def _functions(program: Interpreter, body: Sequence[ast.AST], prefix: str) -> Iterator[Function]:
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield Function(node, program.frame.source, program.frame, prefix + node.name)
            yield from _functions(program, node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.ClassDef):
            for method in program.describe(node).methods.values():
                yield method
                yield from _functions(program, getattr(method.node, "body", ()), f"{method.name}.")
            yield from _functions(program, [inner for inner in node.body if isinstance(inner, ast.ClassDef)], prefix)
        elif isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try):
            yield from _functions(program, [*node.body, *getattr(node, "orelse", ())], prefix)


def _text_of(source: Source, node: ast.stmt | ast.expr) -> str:
    return "\n".join(source.lines[node.lineno - 1 : node.end_lineno])


def _check_alone(file: FileContext, function: Function, grad: bool | None) -> None:
    """Check a function whose callers are out of sight, so that nothing is known of its arguments."""
    text, cls = _text_of(function.source, function.node), function.owner
    name = function.name.rpartition(".")[2]
    is_module = cls is not None and cls.extends("Module", "PreTrainedModel")
    is_forward = is_module and _LOSS.fullmatch(name) is not None
    init = cls.method("__init__") if cls else None
    written = FunctionText(text, _text_of(init.source, init.node) if init and is_forward else "", is_forward=is_forward)
    if not any(rule.may_fire(written) for rule in RULES):
        return
    trains = ".backward(" in text and not (cls and cls.extends("Function"))
    is_known = trains or is_forward or (is_module and name == "__init__")
    top = Frame(function.source, [], {})
    state = _start(file, top, grad if is_known else None, is_whole=False)
    if cls:
        instance = Instance()
        instance.cls, instance.is_module = cls, is_module
        if init and name != "__init__" and "self." in text:
            _set_up(state, instance, init)
        function = replace(function, bound=instance)
    state.max_depth = PROGRAM_DEPTH if trains else LIBRARY_DEPTH
    result = state.invoke(function, CallArgs(function.node, [], complete=False))
    if is_forward and not trains and state.last_return:
        propagate(state, Backward(state.last_return, tensors_in([result]), is_assumed=True), frees=False)
    lose_track(result)
    state.emit(Listener.at_end)


def _set_up(state: Interpreter, instance: Instance, init: Function) -> None:
    """Run `__init__`, and keep of it only what the object's later life cannot have changed."""
    mode, state.mode = state.mode, state.mode._replace(grad=None)
    state.invoke(replace(init, bound=instance), CallArgs(init.node, [], complete=False))
    state.mode = mode
    lose_track(instance)
    assert instance.cls is not None
    source, node = instance.cls.source, instance.cls.node
    others = _text_of(source, node).replace(_text_of(init.source, init.node), "")
    rebound = set(re.findall(r"self\.(\w+) ?=[^=]", others))
    kept: dict[str, Value] = {}
    for name, value in instance.attrs.items():
        if isinstance(value, Instance) and name not in rebound:
            kept[name] = value
        elif isinstance(value, Tensor) and value.is_tensor and name not in rebound:
            kept[name] = value
            if not value.is_parameter:
                value.history.grad = None
    instance.attrs = kept
