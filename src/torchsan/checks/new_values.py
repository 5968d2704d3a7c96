"""Whether the source shows that a parameter is made of new values, and not of data."""

from __future__ import annotations

import ast
from functools import lru_cache

from torchsan.operators import Elements, operator
from torchsan.syntax.bindings import value_given_to
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import reaching_bindings
from torchsan.syntax.running import node_of
from torchsan.trace.sites import Instruction

_FACTORIES = frozenset({"arange", "empty", "eye", "full", "linspace", "normal", "ones", "rand", "randn", "zeros"})
_TAKING_DATA = frozenset({"FloatTensor", "Tensor", "tensor"})


@lru_cache(maxsize=1024)
def makes_new_values(instruction: Instruction) -> bool:
    """Whether this `Parameter(...)` is given a factory's result, or literal numbers."""
    node = node_of(instruction)
    if node is None:
        return False
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    values = filter(None, (value_given_to(binding) for name in names for binding in reaching_bindings(name)))
    parts = (each for value in (node, *values) for each in ast.walk(value))
    return any(_is_factory(each) for each in parts if isinstance(each, ast.Call))


def _is_factory(call: ast.Call) -> bool:
    namespace, _, name = (qualified_name(call.func) or "").rpartition(".")
    if namespace != "torch":
        return False
    if name in _TAKING_DATA:
        return len(call.args) > 1 or not any(isinstance(each, ast.Name) for arg in call.args for each in ast.walk(arg))
    return name in _FACTORIES or operator(name).elements is Elements.IGNORED
