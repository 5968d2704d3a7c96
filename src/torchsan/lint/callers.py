"""Whether the project calls a function with autograd on. Calls are matched by name, so there may be too many."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from torchsan.lint.contexts import GRAD_SWITCHES
from torchsan.lint.project import Project, ProjectFile
from torchsan.syntax.caching import cached
from torchsan.syntax.code import LazyCodes
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import ancestors, parent_of

Verdict = Literal["on", "maybe", "unknown"]
Definition = ast.FunctionDef | ast.AsyncFunctionDef

TRAINING_METHODS = ("forward", "training_step")
"""The methods of a module through whose result PyTorch and Lightning send gradients."""
CALLS_BACKWARD = re.compile(r"\.(?:manual_)?backward\(")

_MOST_FILES, _MOST_CALLERS_UP = 30, 3


def autograd_in(project: Project, file: ProjectFile, function: Definition, depth: int = 0) -> Verdict:
    """It is "on" if nothing in the project switches it off for this function, and "maybe" if some callers do not."""
    files = list(islice(project.files_with(function.name, file), _MOST_FILES + 1))
    if len(files) > _MOST_FILES or depth > _MOST_CALLERS_UP:
        return "unknown"
    _link(file)
    uses = [(other, use) for other in files for use in _uses(other, file, function)]
    if uses:
        verdicts = {_autograd_at(project, other, use, depth) for other, use in uses}
    elif _may_be_hook(function):
        return "unknown"
    else:  # those who import a package are out of sight
        verdicts = {"maybe" if project.is_package(os.path.dirname(file.path)) else "on"}
    if any(each.text.freezes for each in {file, *(other for other, _ in uses)}):
        return "unknown"
    return verdicts.pop() if len(verdicts) == 1 else "maybe" if "on" in verdicts else "unknown"


@cached
def _link(file: ProjectFile) -> None:
    codes = LazyCodes(file.cells)
    for source, _ in file.cells:
        codes.of(source)


def _uses(file: ProjectFile, home: ProjectFile, function: Definition) -> Iterator[ast.AST]:
    _link(file)
    is_method = isinstance(parent_of(function), ast.ClassDef)
    for node in _mentions_in(file).get(function.name, ()):
        is_imported = (qualified_name(node) or "").endswith(f".{function.name}")
        if isinstance(node, ast.Attribute):
            if is_method or is_imported:
                yield node
        elif not is_method and (
            is_imported or (node.id == function.name and (file is home or "*" in file.definitions))
        ):
            yield node


@cached
def _mentions_in(file: ProjectFile) -> dict[str, list[ast.Attribute | ast.Name]]:
    """The attributes and the reads of variables, under their own names and those that they were imported from."""
    found: dict[str, list[ast.Attribute | ast.Name]] = {}
    for node in (node for _, tree in file.cells for node in ast.walk(tree)):
        if isinstance(node, ast.Attribute):
            found.setdefault(node.attr, []).append(node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            for name in {node.id, (qualified_name(node) or node.id).rpartition(".")[2]}:
                found.setdefault(name, []).append(node)
    return found


@cached
def _calls_backward(function: Definition) -> bool:
    return CALLS_BACKWARD.search(ast.unparse(function)) is not None


def _autograd_at(project: Project, file: ProjectFile, use: ast.AST, depth: int) -> Verdict:
    call = parent_of(use)
    if not (isinstance(call, ast.Call) and call.func is use):
        return "unknown"  # it is handed to someone else
    for outer in ancestors(use):
        if isinstance(outer, ast.Lambda | ast.Try):
            return "unknown"
        if isinstance(outer, ast.With) and not all(_is_harmless(item.context_expr) for item in outer.items):
            return "unknown"
        if isinstance(outer, Definition):
            if not all(map(_is_harmless, outer.decorator_list)):
                return "unknown"
            if outer.decorator_list and outer.name in ("forward", "backward"):
                return "unknown"  # the static methods of an autograd.Function run with autograd off
            if outer.name in TRAINING_METHODS or _calls_backward(outer):
                return "on"
            return autograd_in(project, file, outer, depth + 1)
    return "on"


def _is_harmless(context: ast.expr) -> bool:
    """Whether this context manager or decorator surely leaves autograd on."""
    callee = context.func if isinstance(context, ast.Call) else context
    name = qualified_name(callee)
    if name is None:
        return isinstance(callee, ast.Name) and callee.id in ("open", "staticmethod", "classmethod")
    library, last = name.partition(".")[0], name.rpartition(".")[2]
    is_known = library in ("torch", "tqdm") or library in sys.stdlib_module_names
    return is_known and last not in (*GRAD_SWITCHES, "ExitStack", "suppress") and "._" not in name


def _may_be_hook(function: Definition) -> bool:
    """Whether Python, or a base class other than nn.Module, may be the one that calls it."""
    owner = parent_of(function)
    if not isinstance(owner, ast.ClassDef):
        return not isinstance(owner, ast.Module)
    bases = {qualified_name(base) or ast.unparse(base) for base in owner.bases}
    return function.name.startswith("_") or not bases <= {"object", "torch.nn.Module"}
