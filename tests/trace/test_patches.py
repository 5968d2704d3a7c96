"""The table of patches is whole, and a missing target is never skipped in silence."""

import ast
import json
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import torchsan
from torchsan.findings.formats import FORMATS
from torchsan.findings.formats.json import report_from_json, report_to_json
from torchsan.findings.output import Output
from torchsan.trace.patch_table import TABLE, patches
from torchsan.trace.support import UnsupportedTorch

ROWS = {each.name: each for each in TABLE}
ONLY_IN_NEWER_RELEASES = {
    "torch.utils.checkpoint._current_user_saved_tensors_hooks",
    "torch._C._autograd.SavedTensor.register_hooks",
}
NUMPY_GAP = "writes by NumPy are neither reported nor undone, since this PyTorch has no torch.Tensor.gone to patch"


@pytest.fixture
def without(monkeypatch):
    """Points one row at an attribute that does not exist."""

    def lose(name):
        row = ROWS[name]
        lost = replace(row, target=row.target.removesuffix(name.rpartition(".")[2]) + "gone", when=None)
        monkeypatch.setattr(patches, "table", tuple(lost if each is row else each for each in TABLE))

    yield lose
    patches.missing = []


def test_this_pytorch_has_every_target_whose_loss_would_matter():
    with torchsan.watch() as report:
        assert {each.name for each in patches.missing} <= ONLY_IN_NEWER_RELEASES
    assert report.uncovered == []
    assert len(ROWS) == len(TABLE)
    assert ROWS.keys() >= {"torch.optim.adam.adam", "torch.optim.sgd.SGD._init_group"}


def test_nothing_of_pytorch_is_replaced_outside_the_table():
    def attributes():
        modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "torch"]
        classes = [each for module in modules for each in list(vars(module).values()) if issubclass(type(each), type)]
        return {(id(owner), name): value for owner in modules + classes for name, value in list(vars(owner).items())}

    with warnings.catch_warnings(action="ignore"):
        with torchsan.watch():
            pass
        before = attributes()
        with torchsan.watch():
            changed = {
                key[1]
                for key, value in attributes().items()
                if before.get(key) is not value and not isinstance(value, bool)
            }
    assert "numpy" in changed
    assert changed <= {name.rpartition(".")[2] for name in ROWS} | {"__getattr__", "__init_subclass__", "__slotnames__"}


def test_no_module_assigns_to_an_attribute_of_pytorch():
    assignments = [
        f"{path.name}: {ast.unparse(node)}"
        for path in Path(torchsan.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node).partition(".")[0] in ("torch", "nn", "Tensor", "C")
    ]
    assert assignments == []


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if not row.is_lasting])
def test_a_missing_target_is_refused_or_listed(name, without):
    without(name)
    consequence = ROWS[name].if_missing
    if consequence.is_required:
        with pytest.raises(UnsupportedTorch, match="gone cannot be patched"), torchsan.watch():
            pass
        return
    w = torch.zeros(2, requires_grad=True)
    with torchsan.watch() as report, pytest.raises(RuntimeError, match="inplace"):
        assert any(each.name.endswith("gone") for each in patches.missing)
        w.exp().add_(1).sum().backward()
    assert ([each.kind for each in report.findings], report.faults) == (["saved-overwritten"], [])
    assert (f"torchsan: not covered: {consequence.consequence}" in str(report)) == consequence.is_gap


def test_protect_warns_of_writes_that_it_cannot_see(without):
    without("torch.Tensor.numpy")
    with pytest.warns(RuntimeWarning, match=NUMPY_GAP) as caught, torchsan.protect():
        pass
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning), torchsan.protect():
        pass


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_says_what_is_not_covered(name, without, tmp_path):
    without("torch.Tensor.numpy")
    with torchsan.watch() as report:
        pass
    Output.prepare(name, str(tmp_path / "report")).write(report)
    assert NUMPY_GAP in (tmp_path / "report").read_text()
    assert NUMPY_GAP in report._repr_html_()
    assert report_from_json(json.loads(json.dumps(report_to_json(report)))).uncovered == [NUMPY_GAP]


@pytest.mark.parametrize(
    "command", [["torchsan", "run", "test_it.py"], ["pytest", "--torchsan"], ["torchsan", "doctor"]]
)
@pytest.mark.exhaustive
def test_the_last_lines_say_it_too(command, tmp_path):
    (tmp_path / "test_it.py").write_text("import torch\ndef test_it():\n    pass\n")
    code = "import runpy, sys, torch; del torch.optim.Optimizer._optimizer_step_code; sys.argv.pop(0); "
    code += "runpy.run_module(sys.argv[0], run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, *command], cwd=tmp_path, capture_output=True, text=True)
    assert "optimizer steps are not seen" in done.stdout + done.stderr
    assert done.returncode == ("doctor" in command)
