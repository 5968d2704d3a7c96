"""Checks one file: first its top level, as a program, and then each function that this did not reach."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchsan.findings.finding import Finding
from torchsan.findings.registry import KINDS
from torchsan.lint.backward import propagate
from torchsan.lint.callers import CALLS_BACKWARD, TRAINING_METHODS, autograd_in
from torchsan.lint.events import Backward, Listener
from torchsan.lint.imports import Importer
from torchsan.lint.project import Cells, Project, ProjectFile
from torchsan.lint.rule import FunctionText, Rule
from torchsan.lint.state import LIBRARY_DEPTH, PROGRAM_DEPTH, FileContext
from torchsan.lint.statements import Interpreter
from torchsan.lint.tracking import lose_track, tensors_in
from torchsan.lint.values import (
    CallArgs,
    Class,
    Const,
    Frame,
    Function,
    GraphNode,
    Imported,
    Instance,
    Tensor,
    Value,
    Variables,
)

RULES: list[type[Rule]] = [each for kind in KINDS.values() if (part := kind.load("static")) for each in part.RULES]
_LOSS_ARITHMETIC = ("add", "sub", "mul", "div", "neg")


def analyse(cells: Cells, project: Project | None = None) -> list[Finding]:
    """The findings that a file leads to, or the cells of a notebook, which run in order. They are sorted by place."""
    if not cells:
        return []
    project, checked = project or Project(), ProjectFile([source for source, _ in cells], cells)
    if not project.uses_torch(checked):
        return []
    displayed: set[ast.AST] = {tree.body[-1] for source, tree in cells if source.cell and tree.body}
    file = FileContext({}, set(), displayed, Importer(project, checked))

    top = Frame(cells[0][0], [tree for _, tree in cells], Variables({"__name__": Const("__main__")}))
    program = _start(file, top, True, is_whole=True)
    for top.source, tree in cells:
        program.execute(tree.body)
    program.emit(Listener.at_end)

    # What the top level did to its variables says nothing about the moment at which a function is called.
    names: dict[str, Value] = {
        name: value for name, value in top.names.items() if isinstance(value, Imported | Function | Class)
    }
    text = checked.text.whole
    trains = program.last_backward or CALLS_BACKWARD.search(text) or "def training_step(" in text
    is_inference_only = not trains and any(
        isinstance(value, Instance) and value.is_module for value in top.names.values()
    )
    grad = None if is_inference_only or not program.mode.grad else True
    top.names = Variables(names)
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


def _check_alone(file: FileContext, function: Function, grad: bool | None) -> None:
    """Check a function that the top level does not lead to, knowing nothing of its arguments."""
    text, cls = file.importer.text_of(function), function.owner
    name = function.name.rpartition(".")[2]
    is_module = cls is not None and cls.is_module
    is_forward = is_module and name in TRAINING_METHODS
    init = cls.method("__init__") if cls and is_forward else None
    written = FunctionText(text, file.importer.text_of(init) if init else "", is_forward=is_forward)
    if not any(rule.may_fire(written) for rule in RULES):
        return
    is_autograd_function = cls is not None and cls.is_autograd_function
    trains = CALLS_BACKWARD.search(text) is not None and not is_autograd_function
    if trains or is_forward or (is_module and name == "__init__"):
        _interpret(file, function, grad, trains=trains, is_forward=is_forward)
    elif grad is None or is_autograd_function:
        _interpret(file, function, None)
    else:
        _check_in_either_mode(file, function)


def _check_in_either_mode(file: FileContext, function: Function) -> None:
    """Check a function whose callers decide whether autograd is on. They are looked for only where it matters."""
    with_grad = replace(file, findings={})
    is_loss = _interpret(with_grad, function, True)
    if not with_grad.findings:
        return
    _interpret(file, function, None)
    more = {key: finding for key, finding in with_grad.findings.items() if key not in file.findings}
    if not more or isinstance(function.node, ast.Lambda):
        return
    importer = file.importer
    verdict = autograd_in(importer.project, importer.files[function.source.path], function.node)
    if verdict == "unknown":
        return
    if verdict == "maybe":
        use = "backward runs through its result" if is_loss else "autograd is on"
        for finding in more.values():
            finding.is_hint = True
            finding.notes.append(f"this holds if `{function.name}` is called where {use}")
    file.findings.update(more)


def _interpret(
    file: FileContext, function: Function, grad: bool | None, *, trains: bool = False, is_forward: bool = False
) -> bool:
    """Step through one function, and say whether a backward pass through its result was assumed."""
    state = _start(file, Frame(function.source, [], Variables()), grad, is_whole=False)
    state.max_depth = PROGRAM_DEPTH if trains else LIBRARY_DEPTH
    state.follows_imports = trains
    if cls := function.owner:
        instance = Instance()
        instance.cls, instance.is_module = cls, cls.is_module
        init = cls.method("__init__")
        if init and init.node is not function.node and f"{_receiver(function)}." in file.importer.text_of(function):
            _set_up(state, instance, init)
        function = replace(function, bound=instance)
    state.follows_imports = trains or is_forward
    result = state.invoke(function, CallArgs(function.node, [], complete=False))
    roots = tensors_in([result])
    if not is_forward:
        roots = [root for root in roots if root is result and root.history.grad and _is_loss(root.history.node)]
    is_assumed = not trains and (is_forward or bool(roots))
    if is_assumed and state.last_return:
        propagate(state, Backward(state.last_return, roots, is_assumed=True), frees=False)
    lose_track(result)
    state.emit(Listener.at_end)
    return is_assumed


def _is_loss(node: GraphNode | None, depth: int = 8) -> bool:
    if node is None or node.is_loss:
        return node is not None
    return depth > 0 and node.operation in _LOSS_ARITHMETIC and all(_is_loss(each, depth - 1) for each in node.inputs)


def _receiver(method: Function) -> str:
    """Its name for `self`."""
    parameters = [*method.node.args.posonlyargs, *method.node.args.args]
    return parameters[0].arg if parameters else "self"


def _set_up(state: Interpreter, instance: Instance, init: Function) -> None:
    """Run `__init__`, and keep of it only what the object's later life cannot have changed."""
    mode, state.mode = state.mode, state.mode._replace(grad=None)
    state.invoke(replace(init, bound=instance), CallArgs(init.node, [], complete=False))
    state.mode = mode
    lose_track(instance)
    assert instance.cls is not None
    classes = [cls for cls in (instance.cls, *instance.cls.lineage()) if isinstance(cls, Class)]
    rebound = {name for cls in classes for name in state.file.importer.files[cls.source.path].rebound_in(cls)}
    kept: dict[str, Value] = {}
    for name, value in instance.attrs.items():
        if isinstance(value, Instance) and name not in rebound:
            kept[name] = value
        elif isinstance(value, Tensor) and value.is_tensor and name not in rebound:
            kept[name] = value
            if not value.is_parameter:
                value.history.grad = None
    instance.attrs = kept
