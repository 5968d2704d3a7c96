import platform

import pytest
import torch

import torchsan
from torchsan.trace import tracer


def facts(done):
    return dict(line.split(maxsplit=1) for line in done.stdout.splitlines() if not line.startswith(" "))


def doctor_after(folder, code):
    return folder.python("-c", f"{code}\nfrom torchsan import cli; raise SystemExit(cli.main(['doctor']))")


def test_it_prints_versions_and_the_way_of_tracing_and_tests_the_cpu(folder):
    folder.write("pyproject.toml", '[tool.torchsan]\nselect = ["lost-write"]\n')  # which must not hide the test's bugs
    done = folder.torchsan("doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    said = facts(done)
    assert said["torchsan"] == torchsan.__version__
    assert said["python"].startswith(platform.python_version())
    assert said["torch"].startswith(torch.__version__)
    assert said["tracing"].startswith(tracer.current().name)
    assert said["cpu"] == "finding works; protecting works"


@pytest.mark.cuda
def test_it_tests_each_device(folder):
    said = facts(folder.torchsan("doctor"))
    for index in range(torch.cuda.device_count()):
        assert said[f"cuda:{index}"].startswith("finding works; protecting works (")


@pytest.mark.exhaustive
def test_it_fails_where_the_results_are_wrong(folder):
    done = doctor_after(folder, "from torchsan.undo import journal; journal.Journal.keep = lambda *_: (None, [])")
    assert done.returncode == 1
    assert facts(done)["cpu"].startswith("finding FAILED: expected")
    assert "; protecting FAILED: the gradient is [1.0, 6.0, 6.0, 1.0]" in done.stdout


@pytest.mark.parametrize(
    ("code", "topic", "fact"),
    [
        ("import sys; sys.modules['torch'] = None", "torch", "cannot be imported: ModuleNotFoundError"),
        ("import torch; del torch._C._storage_Use_Count", "tracing", "does not work: torch._C._storage_Use_Count is"),
    ],
)
@pytest.mark.exhaustive
def test_it_says_what_is_broken_without_a_traceback(folder, code, topic, fact):
    done = doctor_after(folder, code)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert facts(done)[topic].startswith(fact)
