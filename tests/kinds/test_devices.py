"""On a CUDA device, `run` reports and `fix` writes what they do on the CPU."""

import re

import pytest
import simcuda
from support.corpus import PROGRAMS, numbered, sampled
from support.programs import assert_watching_changed_nothing, file_with, run, verdicts, watched
from support.results import differences

# A program that stops with one of these, unwatched, is written for the CPU alone.
HOST_ONLY_ERRORS = re.compile("can't convert cuda:0 device type tensor to numpy|Expected all tensors to be on the same")
DEVICE = "torch.ones(0).device"
FOR_ANY_DEVICE = (
    (r"\.numpy\(\)", ".cpu().numpy()"),
    (r"torch\.from_numpy\((?:[^()]|\(\))*\)", rf"\g<0>.to({DEVICE})"),
    (r"np\.empty\(", "np.zeros("),  # it may be copied before it is filled
    (r"torch\.FloatTensor\(", "torch.Tensor("),
    (r"torch\.LongTensor\((\d+)\)", r"torch.empty(\1, dtype=torch.int64)"),
    (r'(device=|\.to\()"cpu"', rf"\1{DEVICE}"),
    (r"(skip_init\([^()]*)\)", rf"\1, device={DEVICE})"),
    (r"(optim\.SGD\(.*lr=[\d.]+)", r"\1, foreach=True"),
)
WRITTEN_FOR_THE_CPU = re.compile(r'\bnp\.|numpy|\.cpu\(|"cpu"|FloatTensor')
RUNS_CODE_IN_BACKWARD = re.compile(r"checkpoint\(|def backward")


def on_device(source, *, watched=False):
    outcome = run(file_with(source), watched=watched, device="cuda")
    if re.search("from the 'Sparse(CPU|CUDA)' backend", outcome.error or ""):
        pytest.skip("the stand-in CUDA device lacks sparse tensors")
    return outcome


def for_any_device(source):
    """A program that is written for the CPU, changed as its author would to run it on the default device."""
    for old, new in FOR_ANY_DEVICE:
        source = re.sub(old, new, source)
    return source


@pytest.mark.cuda
@pytest.mark.parametrize("program", sampled(PROGRAMS, 0.08))
def test_the_report_is_the_same_on_a_device(program):
    source = program.source
    unwatched = on_device(source)
    quotes_the_optimizer = "sgd.py" in watched(source).text  # which by default runs other code on a device
    if quotes_the_optimizer or HOST_ONLY_ERRORS.search(unwatched.error or ""):
        source = for_any_device(source)
        unwatched = on_device(source)
    assert not HOST_ONLY_ERRORS.search(unwatched.error or "")
    outcome = on_device(source, watched=True)
    assert_watching_changed_nothing(source, unwatched, outcome)
    assert verdicts(watched(source).report) == verdicts(watched(program.source).report)
    if "differs on a device" in program.notes:
        assert verdicts(outcome.report) == program.verdicts["device"] != program.verdicts["run"]
    elif simcuda.is_installed():
        assert outcome.text == watched(source).text
    else:  # a GPU has other random numbers than the CPU, and a report may count or quote them
        assert verdicts(outcome.report) == verdicts(watched(source).report)


@pytest.mark.simcuda
def test_a_program_runs_on_the_device_under_no_mode():
    path = file_with("import torch\nprint(torch.nn.Linear(1, 1).bias.device, torch._C._len_torch_function_stack())\n")
    assert [run(path, watched=False, device=device).output for device in ("cuda", "cpu")] == ["cuda:0 0\n", "cpu 0\n"]


@pytest.mark.cuda
@pytest.mark.parametrize(
    "program",
    sampled(
        [each for each in PROGRAMS if each.is_mended_by_fix and not WRITTEN_FOR_THE_CPU.search(each.source)],
        0.02,
        always=lambda program: RUNS_CODE_IN_BACKWARD.search(program.source),  # on the device's own thread
    ),
)
def test_fix_writes_what_was_meant_on_a_device(program, project):
    meant = on_device(program.meant)
    prelude = 'import torch\n\ntorch.set_default_tensor_type("torch.cuda.FloatTensor")\n'
    project.write("program.py", prelude, program.source)
    done = project.fix("--write", "program.py")
    edited = project.read("program.py")
    print(numbered(edited), done.stderr, sep="\n")
    assert done.returncode == 0
    assert differences(on_device(edited), meant) == []
