"""Finds the index in the source, and converts it to a type that the operation takes."""

import ast
from collections.abc import Iterator

from torchsan.kinds.index_type import Facts
from torchsan.operators import operator
from torchsan.syntax.code import Code
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import ancestors, callee_of, is_within, keyword_of, statement_of
from torchsan.syntax.operands import assigned_value, is_method_call, items_of, operands_of, written_by
from torchsan.syntax.rewrites import Rewrite

OTHER_POSITIONS = {"cross_entropy": 1, "index_put": 1, "one_hot": 0}
"""operators/ gives these no `index_position`: they also take probabilities, take a tuple, or need one more argument."""
_KEYWORDS = ("index", "indices", "mask", "target")


def position_of(operation: str) -> int | None:
    """Where the index stands among the operands, the receiver included."""
    row = operator(operation)
    return OTHER_POSITIONS.get(row.name, row.index_position)


def index_argument(call: ast.Call, operation: str) -> ast.expr | None:
    """The index in a call of the operation, or of a layer that passes its arguments on to it."""
    if named := next(filter(None, (keyword_of(call, each) for each in _KEYWORDS)), None):
        return named
    position = 1 if qualified_name(call.func) == "torch.embedding" else position_of(operation)
    operands = operands_of(call) if is_call_of(call, operation) else call.args
    if position is None or any(isinstance(each, ast.Starred) for each in operands[: position + 1]):
        return None
    return operands[position] if position < len(operands) else None


def is_call_of(call: ast.Call, operation: str) -> bool:
    """False for a layer, even as `self.embedding(ids)`."""
    row = operator(operation)
    is_named = operator(callee_of(call) or "").name == row.name
    return is_named and (not is_method_call(call) or "Tensor" in row.namespaces)


def bracket_items(node: ast.AST | None) -> list[ast.expr]:
    """`i` and `j`, for `x[i, j]` or an assignment to it."""
    subscript = written_by(node) if isinstance(node, ast.stmt) else node
    return items_of(subscript.slice) if isinstance(subscript, ast.Subscript) else []


def conversions(
    code: Code, node: ast.AST, index: ast.expr, facts: Facts, *, is_exact: bool = True
) -> Iterator[Rewrite]:
    """The best comes first. `is_exact` says that another dtype would keep the values of the index."""
    needs = facts["needs"]
    if needs in ("tensor", "positions") and isinstance(node, ast.Call):
        yield from _in_brackets(code, node, index, facts)
    if needs == "tensor":
        yield from _as_tensor(code, node, index, facts)
    elif needs == "positions":
        yield Rewrite("turn the mask into positions", code.append(index, ".nonzero().squeeze(1)"))
    elif needs == "tuple":
        yield Rewrite("wrap the index in a tuple", code.wrap(index, "(", ",)"))
    elif needs == "list":
        yield Rewrite("make the index a list", code.wrap(index, "list(", ")"))
    elif needs == "booleans" and is_exact:
        yield Rewrite("make the mask boolean", code.append(index, ".bool()"))
    elif needs == "integers" and is_exact:
        yield Rewrite("convert the index to integers", code.append(index, ".long()"))
    if needs in ("int", "integers"):
        yield from _floor_division(code, index)


def _in_brackets(code: Code, call: ast.Call, index: ast.expr, facts: Facts) -> Iterator[Rewrite]:
    """Brackets also take negative positions and masks, which `index_select` refuses even in a tensor."""
    operands = operands_of(call)
    if facts["operation"] != "index_select" or not is_call_of(call, "index_select") or keyword_of(call, "out"):
        return
    dim = keyword_of(call, "dim") or next(iter(operands[1:]), None)
    if not operands or dim is None or not (code.text(dim).isdecimal() or code.text(dim) == "-1"):
        return
    skipped = ["..."] if code.text(dim) == "-1" else [":"] * int(code.text(dim))
    positions = {"int": "[{}]", "tuple": "list({})"}.get(facts["given"], "{}").format(code.text(index))
    items = [*skipped, positions]
    if not skipped and facts["given"] in ("list", "tuple") and not _holds_only_numbers(index):
        items.append("...")  # alone in brackets, a list of tensors is taken as one index for each axis
    subscript = f"{code.tight(operands[0])}[{', '.join(items)}]"
    yield Rewrite("index with brackets", code.replace(call, subscript))


def _holds_only_numbers(index: ast.expr) -> bool:
    assigned = assigned_value(index, index) if isinstance(index, ast.Name) else None
    items = getattr(assigned or index, "elts", [])
    return bool(items) and all(isinstance(getattr(each, "operand", each), ast.Constant) for each in items)


def _as_tensor(code: Code, call: ast.AST, index: ast.expr, facts: Facts) -> Iterator[Rewrite]:
    if facts["given"] == "slice":
        return
    torch, importing = code.module("torch")
    function = "as_tensor" if "numpy" in facts["given"] else "tensor"
    before, after = ("[", "]") if facts["given"] == "int" else ("", "")
    owner = _device_owner(code, call, index, facts["operation"]) if isinstance(call, ast.Call) else None
    for device in (f", device={owner}.device", "") if owner else ("",):
        changes = importing + code.wrap(index, f"{torch}.{function}({before}", f"{after}{device})")
        yield Rewrite("make the index a tensor", changes)


def _device_owner(code: Code, call: ast.Call, index: ast.expr, operation: str) -> str | None:
    """A tensor on the device that the index must be on, if one can be named without running a call again."""
    is_layer = not is_call_of(call, operation)
    operands = call.args if is_layer else operands_of(call)
    owner = next((each for each in operands if each is not index and not isinstance(each, ast.Constant)), None)
    suffix = ""
    if is_layer and operation.startswith("embedding") and callee_of(call) != "forward":
        owner, suffix = call.func, ".weight"
    if owner is None or operation == "one_hot" or any(isinstance(each, ast.Call) for each in ast.walk(owner)):
        return None
    return code.tight(owner) + suffix


def _floor_division(code: Code, index: ast.expr) -> Iterator[Rewrite]:
    assigned = assigned_value(index, index) if isinstance(index, ast.Name) else None
    division = assigned or index
    if not isinstance(division, ast.BinOp) or not isinstance(division.op, ast.Div):
        return
    reads = later_reads(ast.unparse(index), statement_of(assigned)) if assigned else []
    if not all(each is index or _is_in_brackets(each) for each in reads):
        return  # another line needs the fraction
    parts = [*ast.walk(division.left), *ast.walk(division.right)]
    if not any(isinstance(each, ast.Div) or isinstance(getattr(each, "value", None), float) for each in parts):
        at = code.source.text.index("/", code.source.span(division.left)[1])
        yield Rewrite("divide with `//`, since `/` gives floats", code.splice(at, at + 1, "//"))


def _is_in_brackets(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Subscript) and is_within(node, each.slice) for each in ancestors(node))
