"""How a copy is spelt: the calls that make a new tensor, and those that cut the graph on the way."""

import ast
from typing import Any

from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import ancestors, callee_of, chain_end, is_within
from torchsan.syntax.operands import is_method_call, makes_parameter, without_data, written_by

TO_PYTHON = frozenset({"item", "numpy", "tolist"})
"""The methods that take a tensor's values out of PyTorch."""

_TENSOR_MAKERS = ("torch.tensor", "torch.as_tensor", "torch.Tensor", "torch.autograd.Variable")
LISTS = ast.List, ast.Tuple


def makes_tensor(node: Any) -> bool:
    name = qualified_name(getattr(node, "func", None)) or ""
    is_typed = name.startswith("torch.") and name.endswith(("FloatTensor", "DoubleTensor"))
    return (name in _TENSOR_MAKERS or is_typed or callee_of(node) == "new_tensor") and bool(node.args)


def unwrapped(node: Any) -> Any:
    """`x` for `nn.Parameter(copy.deepcopy(x.detach()))`."""
    if without_data(node) is not node:
        return unwrapped(node.value)
    if callee_of(node) in ("detach", "clone", "requires_grad_", *TO_PYTHON) and is_method_call(node):
        return unwrapped(node.func.value)
    is_copy = qualified_name(getattr(node, "func", None)) in ("copy.deepcopy", "torch.clone", "torch.detach")
    if (is_copy and node.args) or makes_tensor(node) or makes_parameter(node):
        return unwrapped(node.args[0])
    return node


def is_cut(value: ast.expr) -> bool:
    """Whether a cut is left that unwrapping did not reach, as in `x.detach().view(-1)` or `a.item() + b.item()`."""
    for node in ast.walk(value):
        is_detached = callee_of(node) == "detach" or without_data(node) is not node
        if callee_of(node) in TO_PYTHON or (is_detached and is_within(value, chain_end(node))):
            return True
    return False


def is_written(use: ast.AST) -> bool:
    targets = (written_by(each) for each in ancestors(use) if callee_of(each) != "requires_grad_")
    return any(each is not None and is_within(use, each) for each in targets)
