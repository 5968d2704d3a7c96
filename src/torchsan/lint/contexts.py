"""What a `with` block or a decorator switches on and off."""

import ast
import re
import sys

from torchsan.lint.expressions import Evaluator
from torchsan.lint.state import Mode
from torchsan.lint.values import Class, Function, Imported, Value, truth

GRAD_SWITCHES = ("no_grad", "enable_grad", "set_grad_enabled", "inference_mode")
_PROTECTING = ("protect", "allow_mutation_on_saved_tensors", "saved_tensors_hooks", "save_on_cpu")
_TRANSPARENT = ("staticmethod", "classmethod", "override", "final", "abstractmethod", "autocast", *GRAD_SWITCHES)
_SWITCHES_GRAD = re.compile(rf"\b(?:{'|'.join(GRAD_SWITCHES)})\b")
_CATCHES = re.compile(r"\bexcept\b|\.raises\b|\.assertRaises|\bsuppress\(")


def is_transparent(state: Evaluator, decorator: ast.expr) -> bool:
    """Whether the decorated function still takes the same arguments, runs at each call, and returns its own result."""
    value = _named(state, _callee(decorator))
    if not isinstance(value, Imported):
        return False
    library, name = value.name.partition(".")[0], value.name.rpartition(".")[2]
    is_known = library in ("torch", "torchsan", "typing_extensions") or library in sys.stdlib_module_names
    return is_known and name in (*_TRANSPARENT, "protect")


def mode_inside(state: Evaluator, context: ast.expr) -> Mode:
    """The mode inside a `with` block or a decorated function."""
    callee, mode = _callee(context), state.mode
    value = _named(state, callee)
    if isinstance(value, Imported) and (known := _library_mode(state, value.name, context)):
        return known
    if isinstance(value, Function | Class):
        text = state.file.importer.text_of(value)
        if _SWITCHES_GRAD.search(text):
            mode = mode._replace(grad=None)
        if _CATCHES.search(text) and isinstance(state.statement, ast.With):
            mode = mode._replace(expects_error=True)
        return mode._replace(autocast=True) if ".autocast" in text else mode
    method = callee.attr if isinstance(callee, ast.Attribute) else ""
    if method.startswith("assertRaises"):  # unittest's
        return mode._replace(expects_error=True)
    if method == "autocast":  # Accelerate's and Fabric's
        return mode._replace(autocast=True)
    if callee is context and not isinstance(value, Imported):  # it was made elsewhere, and may be any of PyTorch's
        return mode._replace(grad=None, probing=True)
    return mode._replace(grad_doubt=f"this holds unless `{ast.unparse(callee)}` switches autograd off")


def _library_mode(state: Evaluator, dotted: str, context: ast.expr) -> Mode | None:
    library, name, mode = dotted.partition(".")[0], dotted.rpartition(".")[2], state.mode
    if dotted in ("pytest.raises", "contextlib.suppress") or dotted.startswith("numpy.testing.assert_raises"):
        return mode._replace(expects_error=True)
    if library not in ("torch", "torchsan"):
        is_harmless = library in ("pytest", "numpy", "tqdm", "typing_extensions") or library in sys.stdlib_module_names
        return mode if is_harmless and name != "ExitStack" else None
    if name in GRAD_SWITCHES:
        given = [*context.args, *(word.value for word in context.keywords)] if isinstance(context, ast.Call) else []
        is_on = truth(state.evaluate(given[0])) if given else name != "no_grad"
        if name != "inference_mode":
            return mode._replace(grad=is_on and not mode.inference, grad_doubt="")
        return mode._replace(grad=False, inference=True) if is_on else mode._replace(grad=None, expects_error=True)
    if name in _PROTECTING:
        return mode._replace(protected=True)
    if name == "autocast":
        return mode._replace(autocast=True)
    if name in ("device", "FakeTensorMode"):
        return mode._replace(probing=True)
    return mode._replace(grad=None) if "._" in dotted else mode


def _callee(context: ast.expr) -> ast.expr:
    return context.func if isinstance(context, ast.Call) else context


def _named(state: Evaluator, node: ast.expr) -> Value | None:
    """What a dotted name stands for, without evaluating anything."""
    if isinstance(node, ast.Attribute):
        owner = _named(state, node.value)
        return state.file.importer.resolve(owner.member(node.attr)) if isinstance(owner, Imported) else None
    return state.file.importer.resolve(state.lookup(node.id)) if isinstance(node, ast.Name) else None
