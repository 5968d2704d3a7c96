"""Makes the tensor under `no_grad`, whose results stay writable, or leaves it alone."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from torchsan.syntax.code import Code, code_of
from torchsan.syntax.help import alternatives, help_line, new_tensor_help
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import ancestors
from torchsan.syntax.operands import holders_of, target_of
from torchsan.syntax.rewrites import Rewrite, instead_of_writing

LABEL = "writes to a tensor that was made under torch.inference_mode()"
CREATED = "it was made here, in inference mode"
_NO_GRAD = "make the tensor under `torch.no_grad()`, whose results stay writable"


def no_grad_instead(code: Code, nodes: Iterable[ast.AST]) -> Iterator[Rewrite]:
    """One rewrite for each of the nodes that is a plain `torch.inference_mode()`."""
    for node in nodes:
        is_plain_call = isinstance(node, ast.Call) and not node.args and not node.keywords
        if is_plain_call and qualified_name(getattr(node, "func", None)) == "torch.inference_mode":
            torch, importing = code.module("torch")
            yield Rewrite(_NO_GRAD, importing + code.replace(node, f"{torch}.no_grad()"))


def modes_around(node: ast.AST) -> list[Rewrite]:
    """The same for the `with` blocks and the decorators that the node stands under."""
    contexts = [item.context_expr for each in ancestors(node) for item in getattr(each, "items", ())]
    decorators = [item for each in ancestors(node) for item in getattr(each, "decorator_list", ())]
    return list(no_grad_instead(code_of(node), contexts + decorators))


def is_state(write: ast.AST) -> bool:
    """Whether the tensor is an attribute. Others may hold that too, so it is better left in place."""
    return isinstance(next(iter(holders_of(target_of(write))), None), ast.Attribute)


def help_for(write: ast.AST | None, made: ast.AST | None, module: str | None) -> list[str]:
    no_grad = _NO_GRAD
    if made and len(modes := modes_around(made)) == 1:
        no_grad = help_line(*modes[0], code_of(made), write)
    if write is None and not (module and "inplace=True" in module):
        return [no_grad]
    if write and (is_state(write) or not any(instead_of_writing(code_of(write), write))):
        return alternatives(no_grad, new_tensor_help(write, module))
    return alternatives(new_tensor_help(write, module), no_grad)
