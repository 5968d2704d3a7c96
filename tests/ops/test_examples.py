import doctest
import runpy
from pathlib import Path

import pytest
import torch

import torchsan
from torchsan.ops import add_n, at, select, snapshot
from torchsan.ops.conv import convolution
from torchsan.profiling import measure

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.mark.exhaustive
def test_kernel_fill_raises_and_its_twin_trains_as_the_mended_script_does(capsys):
    with pytest.raises(RuntimeError, match="deepcopy"):
        run("kernel_fill.py")
    source = (EXAMPLES / "kernel_fill.py").read_text()
    exec(source.replace("self.planes.data = copy.deepcopy(buffer)", "return buffer"), {})
    mended = capsys.readouterr().out
    losses = [float(line.split()[-1]) for line in mended.splitlines()]
    assert losses[-1] < 0.8 * losses[0]

    names = run("kernel_fill_fast.py")
    assert capsys.readouterr().out.startswith(mended)
    torch.testing.assert_close(names["scaled"][2, 1], names["scale_plane"](names["model"].planes[2, 1]))


def test_swap_columns_raises_and_its_twin_runs(capsys):
    with pytest.raises(TypeError, match="index_select"):
        run("swap_columns.py")
    run("swap_columns_fast.py")
    assert "swap 0 and -1: [[13, 11, 12, 10]]" in capsys.readouterr().out


def test_add_many():
    table = run("add_many.py")["table"]
    assert all(row.agrees for row in table)
    assert [row.name for row in table if row.changed == ("tensors[0]",)] == ["reduce(iadd)", "add_n in place"]
    assert table["add_n"].calls < 20 < table["sum()"].calls


@pytest.mark.exhaustive
def test_digits():
    names = run("digits.py")
    assert min(names["accuracies"].values()) > 0.88
    assert all(layer.weight.grad.abs().sum() > 0 for layer in names["layers"].values())


@pytest.mark.parametrize("module", [add_n, at, select, snapshot, convolution, measure, torchsan.nn])
def test_docstrings(module):
    result = doctest.testmod(module, extraglobs={"torch": torch, "conv2d": torchsan.conv2d})
    assert result.attempted
    assert not result.failed
