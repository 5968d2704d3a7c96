"""Deepcopy met a tensor that has a graph."""

from __future__ import annotations

import ast
import copy
import inspect
import re
from itertools import pairwise
from typing import Any

from torch import Tensor

from torchsan.checks.base import related
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.checks.graphs import maker
from torchsan.kinds.nonleaf_deepcopy import KIND, Facts, cures, messages
from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import callee_of, module_of
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts
from torchsan.trace.introspection import MODULE_REGISTRIES
from torchsan.trace.sites import USER, CallSite, Instruction, owners


class NonleafDeepcopy(ErrorCheck):
    """When deepcopy raises, finds the way to the tensor in its frames, and the line that stored it there."""

    kind = KIND

    def explain(self, failure: Failure) -> None:
        if not error_texts.is_nonleaf_deepcopy(failure.error):
            return
        chain = [frame.f_locals["x"] for frame, _ in reversed(failure.trail) if frame.f_code is copy.deepcopy.__code__]
        if not chain or not isinstance(chain[-1], Tensor):
            return
        tensor, site = chain[-1], failure.site
        node = node_of(site)
        copied, steps = cures.copied_by(node), _steps(chain)
        start = code_of(copied).quote(copied) if copied else type(chain[0]).__name__
        facts = Facts(path=start + "".join(step for _, step in steps), is_whole=not steps)
        made = maker(tensor.grad_fn)
        store = _where_stored(steps, facts["path"], [made[1], site] if made else [site])
        if store:
            also = related("written", messages.STORED, code_of(store).location(store))
        else:
            also = related("created", f"{messages.CREATED}, from {made[0]}", made[1]) if made else []
        advice = _help_for_reparametrization(*steps[-1]) if steps else None
        self.found(
            CallSite(site.code, site.lasti) if copied else site,
            messages.label_for(facts),
            facts=facts,
            also=also,
            help=[advice, messages.SNAPSHOT] if advice else messages.help_for(node, store, facts),
            error=failure.error,
        )


def _help_for_reparametrization(owner: object, step: str) -> str | None:
    """If one of torch.nn.utils has stored the tensor. They keep what it is computed from under these names."""
    if hasattr(owner, f"{step[1:]}_g"):
        return "use `torch.nn.utils.parametrizations.weight_norm`, which stores no such tensor"
    if hasattr(owner, f"{step[1:]}_orig"):
        return "pruning or the old `spectral_norm` stored it, so copy the model before that, or after its `remove`"
    return None


def _steps(chain: list[Any]) -> list[tuple[Any, str]]:
    """The way from the copied object to the tensor: each owner, and the attribute or index that leads on."""
    steps: list[tuple[Any, str]] = []
    owner = None  # the object whose attributes the coming dictionaries hold
    for parent, child in pairwise(chain):
        if not isinstance(parent, dict | list | tuple):
            owner = parent
        elif isinstance(parent, dict):
            key = next((key for key, value in parent.items() if value is child), None)
            if owner is None:
                steps.append((parent, f"[{key!r}]"))
            elif key not in MODULE_REGISTRIES:
                steps.append((owner, f"[{key}]" if str(key).isdigit() else f".{key}"))
                owner = None
        elif owner is None:
            steps.append((parent, f"[{next((at for at, item in enumerate(parent) if item is child), '...')}]"))
    return steps


def _where_stored(steps: list[tuple[Any, str]], path: str, near: list[CallSite]) -> ast.AST | None:
    """The assignment that put the tensor, or the container that holds it, in its place."""
    if not steps:
        return None
    owner = next((owner for owner, step in reversed(steps) if step.startswith(".")), None)
    methods = [each.__code__ for each in vars(type(owner)).values() if inspect.isfunction(each)]
    instructions = [site.instruction for site in near] + [
        _inside(code) for code in methods if owners[code.co_filename] == USER
    ]
    # The surest ending first: `['pred']` or `.cache`, and then that of the container, under any key.
    last = steps[-1][1]
    endings = [(last, False)]
    if last.startswith("[") and (container := re.search(r"(\.?\w+|\[[^\[]*\])$", path.removesuffix(last))):
        endings.append((container[1], True))
    for ending, is_container in endings:
        for instruction in instructions:
            node = node_of(instruction)
            stores = [each for each in ast.walk(module_of(node)) if _stores(each, ending, is_container)] if node else []
            if stores:
                return _nearest_after(getattr(node, "lineno", 0), stores)
    return None


def _nearest_after(line: int, nodes: list[Any]) -> ast.AST:
    nearest: ast.AST = min(nodes, key=lambda each: (each.lineno < line, abs(each.lineno - line)))
    return nearest


def _inside(code: Any) -> Instruction:
    return Instruction(code, len(code.co_code) - 2)


def _stores(node: Any, ending: str, is_container: bool) -> bool:
    if callee_of(node) in ("append", "update", "extend"):
        return is_container and ast.unparse(node.func).rpartition(".")[0].endswith(ending)
    if not isinstance(node, ast.Assign | ast.AugAssign) or isinstance(node.value, ast.Constant):
        return False
    if ast.unparse(node.value) in ("[]", "()", "{}"):
        return False
    if isinstance(node.value, ast.Dict) and any(key and f"[{ast.unparse(key)}]" == ending for key in node.value.keys):
        return True
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    kinds = (ast.Attribute, ast.Subscript, ast.Name) if is_container else (ast.Attribute, ast.Subscript)
    return any(
        isinstance(each, kinds) and ast.unparse(each).endswith(ending) for one in targets for each in ast.walk(one)
    )


CHECKS = [NonleafDeepcopy]
