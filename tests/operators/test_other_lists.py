"""The lists of names that operators/ cannot answer, held against PyTorch: none is misspelt, and none forgotten."""

import pytest
import torch
from torch import Tensor

from torchsan.checks.calls import ALLOCATING
from torchsan.fix.trial import recorder
from torchsan.operators import in_place_names, operator, out_of_place_names
from torchsan.operators.families import RESIZES, TAKING_A_TEMPLATE
from torchsan.ops import probe_call
from torchsan.trace import call_names, dispatch_mode, reads, write_operators
from torchsan.trace.selection import INDEXED_WRITES

aten = torch.ops.aten
SCHEMAS = [each for each in torch._C._jit_get_all_schemas() if each.name.startswith("aten::")]
CALL_NAMES = {
    "always traced": call_names.WRITES_TO_AN_OPERAND | call_names.RUNS_THE_PROGRAMS_CODE,
    "sensitive to a mode": dispatch_mode.MODE_SENSITIVE_CALLS | dispatch_mode.MODE_SENSITIVE_TANGENTS,
    "aliasing": call_names.ALIASING_PROPERTIES,
    "not reading": reads._READS_NO_ELEMENT | TAKING_A_TEMPLATE,
    "exporting": reads._EXPORTS | reads._GIVES_VALUES,
    "picking": reads._PICKS,
    "recorded": recorder._MOVES | recorder._FILLING,
    "allocating": ALLOCATING | RESIZES,
    "probed": probe_call._RESOLVES | probe_call._SIZED_BY_VALUES,
}


def overloads():
    """Each of ATen's operators that reaches a tracer whole, with its name."""
    for name in torch._C._dispatch_get_all_op_names():
        is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")
        if name.startswith("aten::") and not is_composite:
            packet, _, overload = name.removeprefix("aten::").partition(".")
            yield packet, getattr(getattr(aten, packet), overload or "default")


@pytest.mark.parametrize("group", CALL_NAMES)
def test_the_names_of_calls_exist(group):
    def exists(name):
        return operator(name).namespaces or any(hasattr(space, name) for space in (torch, Tensor, torch.nn))

    assert [name for name in CALL_NAMES[group] if not exists(name.removesuffix("="))] == []


def test_the_names_of_aten_operators_exist():
    names = {*write_operators._RESHAPING, *write_operators._REBINDING, *write_operators._NO_WRITE, *INDEXED_WRITES}
    assert [name for name in names if not hasattr(aten, name)] == ["monitored_barrier_"]  # which is c10d's


@pytest.mark.parametrize(("name", "state"), write_operators._BOOKKEEPING.items())
def test_the_arguments_that_hold_state_exist(name, state):
    assert any(set(state) <= {each.name for each in schema.arguments} for schema in SCHEMAS if schema.name == name)


def test_no_change_of_layout_is_forgotten():
    tagged = {name for name, overload in overloads() if torch.Tag.inplace_view in overload.tags}
    assert tagged >= write_operators._RESHAPING
    assert tagged - write_operators._RESHAPING - write_operators._MOVING <= {"rename_"}  # it changes only the names


def test_no_indexed_write_is_forgotten():
    assert in_place_names(lambda row: row.index_position is not None) <= INDEXED_WRITES.keys()


def test_no_allocation_is_forgotten():
    allocating = out_of_place_names(lambda row: "empty" in row.name)
    assert allocating - ALLOCATING == {"empty_quantized"}  # quantized tensors are not filled
