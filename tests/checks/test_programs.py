"""Each program gets the findings that it marks, and no other, and does what it does unwatched."""

import random
import re

import pytest
from support.programs import HOME, blamed, for_any_device, found, run

from torchsan.findings.registry import KINDS

PROGRAMS = sorted(HOME.glob("*/*/*.py"))
DEVICE_SAMPLE = set(random.Random(0).sample(PROGRAMS, 100))

# A program that stops with one of these, unwatched, is written for the CPU alone.
HOST_ONLY_ERRORS = re.compile("can't convert cuda:0 device type tensor to numpy|Expected all tensors to be on the same")
# The programs whose report rightly differs on a device: why, and the findings there.
DEVICE_DIFFERENCES = {
    "aliased-snapshot/activation_from_a_hook": (".cpu() copies", []),
    "aliased-snapshot/array_as_tensor_each_time": ("as_tensor copies the array", []),
    "aliased-snapshot/array_compared_later": (".cpu() copies", []),
    "aliased-snapshot/dict_of_cpu_tensors": (".cpu() copies", []),
    "aliased-snapshot/trajectory_of_arrays": (".cpu() copies", []),
    "correct/empty_memory_used_well": (".cpu() copies, so it is the copy that is filled", [("uninitialized-read", 26)]),
    "correct/numpy_staging_buffer": (".to() copies, so the writes are lost", [("lost-write", 15), ("lost-write", 21)]),
    "correct/writes_through_views": (".cpu() copies, so the write to it is lost", [("lost-write", 16)]),
    "untracked-write/array_as_tensor": ("as_tensor copies the array", []),
    "untracked-write/array_refilled": (".to() copies", []),
    "untracked-write/numpy_preview": (".cpu() copies", []),
}
# These reports show a line of SGD, which by default runs other code on a device.
QUOTES_THE_OPTIMIZER = {"inference-write/optimizer_state", "overlapping-write/expanded_parameter"}


def name_of(path):
    return f"{path.parents[1].name.replace('_', '-')}/{path.stem}"


@pytest.mark.parametrize("path", PROGRAMS, ids=name_of)
def test_a_program_gets_the_findings_that_it_marks(path):
    plain, watched = run(path, watched=False), run(path, watched=True)
    if plain.error and re.match(r"module 'torch[\w.]*' has no attribute", plain.error[1]):
        pytest.skip(plain.error[1])
    assert watched.report.faults == []
    assert found(watched.report) == blamed(path), watched.text
    assert (watched.output, watched.error, watched.values) == (plain.output, plain.error, plain.values)
    if path.parent.name == "good":
        assert plain.error is None
    else:
        assert blamed(path)
    if (expected := path.with_suffix(".txt")).exists():
        assert watched.text == expected.read_text()


# Not for a real GPU, which has other random numbers than the CPU's, and so other reports.
@pytest.mark.simcuda
@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=[pytest.mark.exhaustive] * (path not in DEVICE_SAMPLE)) for path in PROGRAMS],
    ids=name_of,
)
def test_a_program_gets_the_same_report_on_a_device(path, tmp_path):
    reason, findings = DEVICE_DIFFERENCES.get(name_of(path), (None, None))
    plain = run(path, watched=False, device="cuda")
    if plain.error and re.search("from the 'Sparse(CPU|CUDA)' backend", plain.error[1]):
        pytest.skip("the stand-in CUDA device lacks sparse tensors")
    if (plain.error and HOST_ONLY_ERRORS.search(plain.error[1])) or name_of(path) in QUOTES_THE_OPTIMIZER:
        path = for_any_device(path, tmp_path)
        plain = run(path, watched=False, device="cuda")
    assert not (plain.error and HOST_ONLY_ERRORS.search(plain.error[1]))
    watched = run(path, watched=True, device="cuda")
    assert watched.report.faults == []
    assert (watched.output, watched.error, watched.values) == (plain.output, plain.error, plain.values)
    on_cpu = run(path, watched=True)
    assert found(on_cpu.report) == blamed(path)
    if reason is None:
        assert watched.text == on_cpu.text
    else:
        assert found(watched.report) == findings != blamed(path), f"listed as different, since {reason}"


@pytest.mark.simcuda
def test_a_program_runs_on_the_device_under_no_mode(tmp_path):
    source = "import torch\nprint(torch.nn.Linear(1, 1).bias.device, torch._C._len_torch_function_stack())\n"
    (tmp_path / "where.py").write_text(source)
    outputs = [run(tmp_path / "where.py", watched=False, device=device).output for device in ("cuda", "cpu")]
    assert outputs == ["cuda:0 0\n", "cpu 0\n"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_a_whole_report_on_file(kind):
    assert any(f"[{kind}]" in each.read_text() for each in HOME.glob(f"{kind.replace('-', '_')}/bad/*.txt"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_manual_page_s_bug_is_found_and_its_cure_is_not(kind, tmp_path):
    bug, cure = re.findall(r"(?s)```python\n(.*?)```", KINDS[kind].page())
    for name, source, kinds in ("bug", bug, [kind]), ("cure", cure, []):
        (tmp_path / f"{name}.py").write_text(source)
        report = run(tmp_path / f"{name}.py", watched=True).report
        assert ([each.kind for each in report.findings], report.faults) == (kinds, [])
