"""Tells the parameters that start from scratch from those that have got their values from somewhere."""

from __future__ import annotations

import ast
from functools import lru_cache, partial
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import Check, Reporter
from torchsan.operators import Elements, operator
from torchsan.syntax.bindings import value_given_to
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.liveness import reaching_bindings
from torchsan.syntax.running import node_of
from torchsan.trace import torch_frames
from torchsan.trace.events import Call
from torchsan.trace.sites import Instruction
from torchsan.trace.storage_records import existing_record, record_of
from torchsan.trace.tensor_refs import TensorRef

_FACTORIES = frozenset({"arange", "empty", "eye", "full", "linspace", "normal", "ones", "rand", "randn", "zeros"})
_TAKING_DATA = frozenset({"FloatTensor", "Tensor", "tensor"})


class LoadedParameters(Check):
    """Knows where each parameter was made, until it is loaded. It reports nothing itself."""

    after_call_names = frozenset({"Parameter", "copy_", "data="})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._made_at: dict[int, tuple[Instruction, TensorRef[Tensor]]] = {}

    def is_loaded(self, parameter: Tensor) -> bool:
        """True after `load_state_dict`, for a copy, for one made from data, and for one older than the watch."""
        entry, record = self._made_at.get(id(parameter)), existing_record(parameter)
        if entry is None:
            return isinstance(parameter, Parameter)
        return (record is not None and self in record.listener_state) or not _makes_new_values(entry[0])

    def after_call(self, call: Call) -> None:
        if call.name == "Parameter":
            key = id(call.result)
            forget: Any = partial(self._made_at.pop, key)
            self._made_at[key] = call.site.library or call.site.instruction, TensorRef(call.result, forget)
            record_of(call.result)
        elif call.name == "data=":
            if call.site.is_direct:
                self._made_at.pop(id(call.receiver), None)
        elif not torch_frames.is_initializing():
            self._made_at.pop(id(call.receiver), None)
            if (record := existing_record(call.receiver)) is not None:  # as in `weight.data.copy_(values)`
                record.listener_state[self] = True


@lru_cache(maxsize=1024)
def _makes_new_values(instruction: Instruction) -> bool:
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
