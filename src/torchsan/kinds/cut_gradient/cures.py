"""The rewrite that undoes a cut, and the advice for where the source does not tell."""

from __future__ import annotations

import ast

from torchsan.syntax.code import Code, code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.operands import is_method_call, without_data
from torchsan.syntax.rewrites import Rewrite

_KEEP_THE_TENSOR = "keep the tensor for the loss, and convert only what you log"
_STAY_IN_PYTORCH = "compute this part with torch operations, on the tensor itself"
_ADVICE = {
    "detach": "give the loss the tensor itself, and detach it only for the uses that need no gradient",
    "data": "give the loss the tensor itself, without `.data`",
    "state_dict": "take the weights from `named_parameters()`, since `state_dict()` detaches them",
    "item": _KEEP_THE_TENSOR,
    "float": _KEEP_THE_TENSOR,
    "tolist": _STAY_IN_PYTORCH,
    "numpy": _STAY_IN_PYTORCH,
    "array": _STAY_IN_PYTORCH,
    "no_grad": "compute what the loss needs with gradients on, outside this block",
    "set_grad_enabled": "switch gradients off only for a block, with `with torch.no_grad():`",
    "sample": "draw with `rsample()` or `F.gumbel_softmax`, or put the sample's `log_prob` into the loss",
    "grad": "pass `create_graph=True`, so that the gradient can be differentiated in turn",
    "Function": "give this custom Function an input that requires grad; for a checkpoint, pass `use_reentrant=False`",
    **dict.fromkeys(
        ("tensor", "as_tensor", "new_tensor", "Tensor", "Variable"),
        "give the loss the computed tensor itself, with no cut and no new leaf; `torch.stack` joins several",
    ),
}


def undo_cut(code: Code, node: ast.AST) -> Rewrite | None:
    """For `x.detach()`, `x.data`, `x.item()`, `float(x)` and `d.sample()`."""
    if (tensor := without_data(node)) is not node:
        return Rewrite("remove the `.data`", code.replace(node, code.tight(tensor)))
    if not isinstance(node, ast.Call):
        return None
    name = callee_of(node)
    if name == "sample" and isinstance(node.func, ast.Attribute):
        return Rewrite("draw with `rsample`, which passes the gradient on", code.rename(node, "rsample"))
    if name in ("detach", "item") and isinstance(node.func, ast.Attribute) and is_method_call(node):
        return Rewrite(f"remove the `{name}()`", code.replace(node, code.tight(node.func.value)))
    is_float = isinstance(node.func, ast.Name) and node.func.id == "float"
    if (is_float or qualified_name(node.func) == "torch.detach") and len(node.args) == 1:
        return Rewrite(f"remove the `{name}()`", code.replace(node, code.tight(node.args[0])))
    return None


def cure_for(operation: str, node: ast.AST | None, purpose: str = "") -> str:
    """A help line that begins with `purpose`. It gives code if `node` is a call that can simply be undone."""
    if node is not None and (rewrite := undo_cut(code_of(node), node)):
        return help_line(purpose + rewrite.summary, rewrite.changes, code_of(node), node)
    smooth = f"replace `{operation}`, which has no gradient, with a smooth stand-in such as `softmax` or `sigmoid`"
    return purpose + _ADVICE.get(operation, smooth)
