"""Whose values a call's results are computed from, and whether they are only summed and scaled."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from torchsan.checks.calls import only_takes_the_shape
from torchsan.operators.families import CONVERSIONS, FILLS, RESHAPES, TAKING_A_TEMPLATE
from torchsan.trace.events import Call, tensors_in

CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "from_numpy", "new_tensor", "Tensor", "Variable"})
TO_PYTHON = frozenset({"item", "__float__", "tolist", "numpy", "__array__"})


def _spellings(*names: str) -> frozenset[str]:
    return frozenset(
        each for name in names for each in (name, f"{name}_", f"__{name}__", f"__r{name}__", f"__i{name}__")
    )


SUMS = _spellings("add", "sub", "subtract") | {"rsub"}
_PRODUCTS = _spellings("mul", "multiply")
_QUOTIENTS = _spellings("div", "divide", "truediv", "true_divide") - {"__rdiv__", "__rtruediv__"}
JOINS = frozenset({"stack", "cat", "concat", "hstack"})
KEEPING_TERMS = (CONVERSIONS | RESHAPES | TAKING_A_TEMPLATE | _spellings("neg", "squeeze", "unsqueeze")).union(
    {"clone", "mean", "requires_grad_", "sum", "view"}
)
_ONE_FOR_EACH = frozenset({"atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "meshgrid"})
_NO_COMPUTATIONS = frozenset(
    {"__deepcopy__", "backward", "data=", "grad=", "register_hook", "retain_grad", "Parameter"}
)


def flows_of(call: Call) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
    """Groups of results, each with the tensors whose values went into them."""
    name = call.name
    if name in _NO_COMPUTATIONS or (name == "grad" and not isinstance(call.result, tuple)):
        return
    if name in _ONE_FOR_EACH:
        yield from (([result], [given]) for result, given in zip(tensors_in(call.result), call.tensors(), strict=False))
        return
    for part in call.per_tensor():
        if results := list(tensors_in(part.result if part.target is None else part.target)):
            yield results, _sources_of(part)


def _sources_of(call: Call) -> list[Tensor]:
    given = list(call.tensors())
    if call.name in TAKING_A_TEMPLATE:
        return given[:1]
    if only_takes_the_shape(call) or call.name in FILLS or call.name == "copy_":
        return given[1:]
    out = call.kwargs.get("out")
    return given if out is None else [each for each in given if each is not out]


def scaled_by_constant(call: Call, sources: list[Tensor]) -> Tensor | None:
    """The `x` of `c * x` or `x / c`, where `c` needs no gradient. Of two such tensors, the first."""
    if not sources or (call.name not in _PRODUCTS and call.name not in _QUOTIENTS):
        return None
    varying = [each for each in sources if each.requires_grad] or sources[:1]
    return varying[0] if len(varying) == 1 and (call.name in _PRODUCTS or varying[0] is call.receiver) else None


def is_linear(call: Call) -> bool:
    """Whether it only adds up or rearranges all that it is given."""
    return call.name in SUMS or call.name in KEEPING_TERMS or call.name in JOINS


def plain_arguments(call: Call) -> list[Any]:
    return [each for each in (*call.args, *call.kwargs.values()) if not isinstance(each, Tensor)]
