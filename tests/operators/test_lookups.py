"""Every spelling leads to its row, and every operator and layer of the installed PyTorch has one."""

import doctest
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.operator_table.names import public_layers, public_operators

import torchsan.operators
from torchsan.operators import (
    Operator,
    Result,
    Write,
    families,
    in_place_names,
    is_in_place,
    is_tensor_method,
    layer,
    layers,
    operator,
    out_of_place_names,
    plain_name,
)

FOLDER = Path(torchsan.operators.__file__).parent


def release(text):
    return tuple(int(part) for part in text.split(".")[:2])


NEWEST = max(map(release, (FOLDER / "operators.txt").read_text().splitlines()[1].split()[2:]))
needs_a_known_release = pytest.mark.skipif(release(torch.__version__) > NEWEST, reason="newer than the tables")


@needs_a_known_release
def test_every_operator_has_a_row():
    missing = []
    for namespace, name, _ in public_operators():
        row = operator(name)
        if namespace not in (row.in_place_namespaces if is_in_place(name) else row.namespaces):
            missing.append(f"{namespace}.{name}")
    assert missing == []


@needs_a_known_release
def test_every_layer_has_a_row():
    assert [name for name in public_layers() if layer(name) is None] == []


@needs_a_known_release
def test_every_arithmetic_special_method_has_a_row():
    shared = set(dir(torch.Tensor)) & {*dir(int), *dir(set), "__matmul__", "__rmatmul__"} - set(dir(object))
    names = [name for name in shared if name.startswith("__") and inspect.isroutine(getattr(torch.Tensor, name))]
    assert [name for name in names if not operator(name).namespaces] == []


@pytest.mark.parametrize(
    ("spelling", "name", "writes"),
    [
        ("add", "add", False),
        ("add_", "add", True),
        ("__iadd__", "add", True),
        ("__radd__", "add", False),
        ("__itruediv__", "div", True),
        ("__rshift__", "bitwise_right_shift", False),
        ("__invert__", "bitwise_not", False),
        ("__int__", "__int__", False),
        ("__setitem__", "__setitem__", True),
        ("linalg.norm", "linalg_norm", False),
        ("_foreach_add_", "_foreach_add", True),
        ("zeros_", "zeros_", True),
        ("normal_", "normal_", True),
        ("resize_", "resize_", True),
    ],
)
def test_spellings(spelling, name, writes):
    assert (operator(spelling).name, is_in_place(spelling)) == (name, writes)


@pytest.mark.parametrize("name", ["", "_", "__", "future", "future_", "add__", "softmax_", "__imatmul__", "#"])
def test_an_unknown_name_has_no_facts(name):
    assert operator(name) == Operator(name)
    assert not is_in_place(name)
    assert layer(name) is None


def test_sets_hold_every_spelling():
    assert out_of_place_names(lambda row: row.name == "div") == {
        "div",
        *(f"__{side}{name}__" for side in ("", "r") for name in ("div", "truediv")),
    }
    assert in_place_names(lambda row: row.name in ("add", "zero_", "softmax")) == {"add_", "__iadd__", "zero_"}
    assert all(map(is_in_place, in_place_names(lambda row: True)))
    assert not any(map(is_in_place, out_of_place_names(lambda row: True)))


def test_close_operators_agree():
    assert operator("short")._replace(name="int", dtype="int32") == operator("int")
    assert operator("swapaxes_").write is operator("transpose_").write is Write.METADATA
    assert layer("InstanceNorm2d").result is layer("BatchNorm2d").result is Result.NEW


def test_the_examples():
    assert doctest.testmod(torchsan.operators) == (0, 3)


def test_it_loads_without_torch():
    code = (
        "import sys, torchsan.operators as table; table.operators(), table.layers(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONPATH": str(FOLDER.parents[1])})


def test_a_function_claims_no_save_of_the_input_that_its_layer_lacks():
    def of_the_input(saves):
        return {save for save in saves if save.what in (0, "result") and save.when == 0}

    rows = [row for row in layers() if row.function]
    assert [row.name for row in rows if of_the_input(operator(row.function).saves) - of_the_input(row.saves)] == []


def test_the_families_name_real_methods():
    listed = families.RESHAPES | families.MATRIX_PRODUCTS
    assert all(is_tensor_method(name) and hasattr(torch.Tensor, name) for name in listed)
    assert all(operator(name).result is Result.VIEW_OR_COPY for name in families.RESHAPES)
    assert is_tensor_method("zero_") and not is_tensor_method("gelu") and not is_tensor_method("softmax_")


def test_plain_names():
    assert [plain_name(name) for name in ("add_", "__itruediv__", "copy_")] == ["add", "div", "copy"]
