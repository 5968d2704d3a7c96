"""The labels and help that `run` and `check` share."""

import ast

from torchsan.kinds.index_type import Facts, Need
from torchsan.kinds.index_type.cures import conversions
from torchsan.syntax.code import code_of
from torchsan.syntax.help import alternatives, help_line

_LABELS: dict[Need, str] = {
    "tensor": "{operation} takes only a tensor here, and got {given}",
    "tuple": "{operation} takes a tuple of tensors, one for each axis",
    "coordinates": "{operation} takes a tuple of tensors, one for each axis",
    "list": "brackets do not take {given}",
    "int": "brackets need an integer, and got {given}",
    "integers": "{operation} needs a tensor of 64-bit integers",
    "booleans": "{operation} needs a mask of booleans",
    "positions": "{operation} takes positions, and got a mask",
}
_ADVICE: dict[Need, str] = {
    "tensor": "make the index a tensor, on the device of the data",
    "tuple": "wrap the index in a tuple",
    "coordinates": "pass `index.unbind(1)` if each row is a point, or `index.unbind(0)` if each row is for one axis",
    "list": "make the index a list or a tensor",
    "int": "convert it with `int()` or `round()`",
    "integers": "compute the index in integers, or round it and convert it with `.long()`",
    "booleans": "make the mask with a comparison, such as `mask != 0`",
    "positions": "turn the mask into positions, with `.nonzero()`",
}


def label(facts: Facts) -> str:
    article = "an" if facts["given"][0] in "aeiou" else "a"
    return _LABELS[facts["needs"]].format(operation=facts["operation"], given=f"{article} {facts['given']}")


def helps(node: ast.AST | None, index: ast.expr | None, facts: Facts, *, is_exact: bool | None = True) -> list[str]:
    """`is_exact` says whether another dtype would keep the values of the index. It is None if they are unknown."""
    first = _ADVICE[facts["needs"]]
    if facts["may_be_mask"]:
        first = "convert the index with `.long()` if it holds positions, or with `.bool()` if it is a mask"
    elif node and index:
        code = code_of(node)
        if cure := next(conversions(code, node, index, facts, is_exact=is_exact is not False), None):
            advice = f"if its values are whole numbers, {cure.summary}" if is_exact is None else cure.summary
            first = help_line(advice, cure.changes, code, node)
    if facts["operation"] == "index_select":
        return alternatives(first, "use `torchsan.index_select`, which takes lists, arrays, masks and negative indices")
    return [first]
