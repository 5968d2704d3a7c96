"""What a name really refers to, by the file's imports and scopes."""

from __future__ import annotations

import ast
from typing import Any

from torchsan.syntax.caching import cached
from torchsan.syntax.nodes import Notebook, notebook_of, parent_of
from torchsan.syntax.scopes import Variable, globals_of, variable_of

# For a name whose import is out of sight, as after `from fastai.vision.all import *`.
_CUSTOMARY = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "np": "numpy"}
# Whatever is imported from these is code, and never a tensor.
_LIBRARIES = frozenset({"numpy", "torch", "torchaudio", "torchsan", "torchvision"})


def qualified_name(node: ast.AST | None) -> str | None:
    """`torch.nn.functional.relu` for `G.relu`, after `import torch.nn.functional as G`.

    None for whatever is not imported: a builtin, `self.relu`, or a local variable that hides a module.
    """
    if isinstance(node, ast.Attribute):
        owner = qualified_name(node.value)
        return owner and f"{owner}.{node.attr}"
    if not isinstance(node, ast.Name):
        return None
    variable = _bound_variable(node)
    return _meaning_of(variable) if variable.bindings else _CUSTOMARY.get(node.id)


@cached
def _meaning_of(variable: Variable) -> str | None:
    # `except ImportError: torch = None` leaves no doubt about what a call of `torch.add` means.
    meanings = {_imported_by(each) for each in variable.bindings if not _is_placeholder(each)}
    return meanings.pop() if len(meanings) == 1 else None


def is_namespace(node: ast.AST) -> bool:
    """Whether this is a module, or a class of a known library. `from config import weights` may give a tensor."""
    name = qualified_name(node)
    if name is None:
        return False
    if name.partition(".")[0] in _LIBRARIES:
        return True
    while isinstance(node, ast.Attribute):
        node = node.value
    return any(f"{each}.".startswith(f"{name}.") for each in _modules_bound_to(_bound_variable(node)))


@cached
def _modules_bound_to(variable: Variable) -> set[str]:
    return {each.name for each in variable.bindings if isinstance(parent_of(each), ast.Import)}


def _bound_variable(name: Any) -> Variable:
    """A global that its own cell does not bind has the bindings of all other cells."""
    variable = variable_of(name.id, name)
    notebook = None if variable.bindings else notebook_of(name)
    return _in_any_cell(notebook, name.id) if notebook and isinstance(variable.scope, ast.Module) else variable


@cached
def _in_any_cell(notebook: Notebook, name: str) -> Variable:
    bindings = [each for variable in globals_of(notebook).get(name, ()) for each in variable.bindings]
    return Variable(notebook.cells[0], bindings)


def _is_placeholder(binding: ast.AST) -> bool:
    statement = parent_of(binding)
    return isinstance(statement, ast.Assign) and getattr(statement.value, "value", ...) is None


def _imported_by(binding: ast.AST) -> str | None:
    statement = parent_of(binding)
    if not isinstance(binding, ast.alias):
        return None
    if isinstance(statement, ast.Import):
        return binding.name if binding.asname else binding.name.partition(".")[0]
    if binding.name == "torch":  # passed on by a module of the project
        return "torch"
    level: int = statement.level
    return "." * level + ".".join(filter(None, [statement.module, binding.name]))
