"""What listeners call each function that reaches the function mode, and what such a function can write to."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from torch import Tensor

from torchsan.operators import Elements, Result, Write, in_place_names, operator, out_of_place_names
from torchsan.operators.families import VIEW_PROPERTIES
from torchsan.trace.events import is_spelt_in_place

# Calls that look at no element and hand out no alias, besides most properties.
_METADATA_CALLS = out_of_place_names(
    lambda row: row.elements is Elements.IGNORED and row.result is Result.NO_TENSOR and not row.is_property
)
_METADATA_CALLS |= {"_is_view", "_set_grad_enabled", "device"}
_METADATA_CALLS |= {"_record_function_enter_new", "_record_function_exit", "_RecordFunction"}
ALIASING_PROPERTIES = VIEW_PROPERTIES | {"grad", "__cuda_array_interface__"}

WRITES_TO_AN_OPERAND = out_of_place_names(lambda row: "batch_norm" in row.name).union(
    {"embedding", "embedding_bag", "fused_moving_avg_obs_fake_quant", "instance_norm", "module_load"},
    {"resize", "resize_as", "rrelu", "rrelu_"},
)
"""They keep state in an operand, or change one, which their names do not say."""
BACKWARDS = frozenset({"backward", "grad"})
RUNS_THE_PROGRAMS_CODE = BACKWARDS.union(
    {"__deepcopy__", "apply_", "lobpcg", "map2_", "map_", "triplet_margin_with_distance_loss"}
)
WRITES_ONLY_ITS_TARGET = (
    (out_of_place_names(lambda row: True) | in_place_names(lambda row: row.write is not Write.METADATA))
    - WRITES_TO_AN_OPERAND
    - RUNS_THE_PROGRAMS_CODE
)
"""Besides tensors of their own making. To trace the writes to those would be much of the cost."""
STORES = frozenset({"__setitem__", "copy_", "fill_", "zero_"})
"""They overwrite their first operand or a part of it, and read none of that."""
_TAKING_OBJECTS = frozenset({"Optimizer.add_param_group"})
_OPERATOR_MODULES = frozenset({"torch", "torch._tensor", "torch.functional", "torch.nn.functional"})
_MOST_FUNCTIONS = 10_000


class Callee:
    """A function that the mode has been handed."""

    def __init__(self, name: str, *, is_operator: bool = False, arity: int = 0) -> None:
        self.name = name
        """Empty for a call that nobody needs to know of."""
        self.is_in_place, self.is_store = is_spelt_in_place(name), name in STORES
        self.is_gradient = name in ("grad", "grad=")
        self.reads_elements = name not in _TAKING_OBJECTS
        self.writes_only_its_target = is_operator and name in WRITES_ONLY_ITS_TARGET
        self.arity = arity
        """How many parameters it has, if it is written in Python."""
        self.is_special = bool(arity) or self.is_gradient

    def may_write_inside(self, args: tuple[Any, ...]) -> bool:
        """A guess whether it fills a tensor of its own with a writing operator, as to convert a Python number."""
        if operator(self.name).is_pointwise:
            return not all(isinstance(each, Tensor) for each in args)
        return self.name != "__getitem__" and operator(self.name).result not in (Result.VIEW, Result.NO_TENSOR)


class _Callees(dict[Any, Callee]):
    """Each function is looked at once."""

    def __missing__(self, function: Any) -> Callee:
        if len(self) > _MOST_FUNCTIONS:  # something makes new functions as it goes
            self.clear()
        name, module = _name_of(function), getattr(function, "__module__", None) or "torch"
        if name in WRITES_ONLY_ITS_TARGET and not is_spelt_in_place(name) and not module.startswith("torch"):
            name = UNKNOWN.name  # someone else's function of that name
        code = function.__code__ if type(function) is FunctionType else None
        callee = self[function] = Callee(
            "" if name in _METADATA_CALLS else name,
            is_operator=module in _OPERATOR_MODULES or module.startswith("torch._C"),
            arity=code.co_argcount + code.co_kwonlyargcount if code else 0,
        )
        return callee


UNKNOWN = Callee("call")
callees = _Callees()


def _name_of(function: Any) -> str:
    name: str = getattr(function, "__name__", "call")
    if name in ("__get__", "__set__"):
        field = getattr(function.__self__, "__name__", "") or getattr(function.__self__.fget, "__name__", "")
        spelling = field if name == "__get__" else f"{field}="
        return spelling if field in ALIASING_PROPERTIES else ""
    return name.partition(".")[0]
