"""Every run gets the same standard input, and `fix` says when it has checked nothing."""

import sys

import pytest

READS = """
import sys, torch
for line in sys.stdin:
    y = torch.tensor([float(line)], requires_grad=True).exp()
    y += 1
    y.backward()
"""


def piped(data, *, stays_open=False):
    return f"""if True:
        import os
        from torchsan.fix.contain import inputs
        inputs.IDLE_SECONDS = {0.1 if stays_open else 600}
        reader, writer = os.pipe()
        os.write(writer, {data!r})
        os.dup2(reader, 0)
        {"" if stays_open else "os.close(writer)"}
    """


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_each_run_reads_all_of_it(project, source):
    project.write("train.py", READS)
    if source == "pipe":
        project.prelude = piped(b"1\n2\n3\n")
    else:
        project.write("input", "1\n2\n3\n")
        project.stdin = project.path / "input"
    done = project.fix("--write", "train.py")
    assert done.returncode == 0, done.stderr
    assert "the same standard input" in done.stderr
    assert "3 gradients" in done.stderr


def test_an_endless_pipe_is_read_only_as_far_as_the_program_reads(project):
    project.write("train.py", "import sys\nassert sys.stdin.read(500_000) == '1\\n' * 250_000", READS)
    project.prelude = """if True:
        import os, subprocess
        producer = subprocess.Popen(["yes", "1"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        os.dup2(producer.stdout.fileno(), 0)
    """
    done = project.fix("--write", "--steps", "2", "train.py")
    assert (done.returncode, "2 gradients" in done.stderr) == (0, True), done.stderr


def test_a_pipe_that_stays_open_and_silent_is_ended_and_that_is_said(project):
    project.write("train.py", READS)
    project.prelude = piped(b"1\n", stays_open=True)
    done = project.fix("train.py")
    assert "proved 1 edit" in done.stderr
    assert "not covered: standard input was ended for the runs" in done.stderr


def test_input_that_comes_too_late_is_said_although_the_program_has_used_pytorch(project):
    project.write("train.py", "import torch\nmodel = torch.ones(2) * 2", READS)
    project.prelude = piped(b"", stays_open=True)
    done = project.fix("train.py")
    assert "torchsan: no findings in what was watched" in done.stderr
    assert "not covered: standard input was ended for the runs" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can look into a pipe without taking from it")
def test_input_that_the_program_does_not_read_is_left_for_the_shell(project):
    project.write("train.py", "import torch\nprint(torch.ones(2) * 2)")
    project.prelude = piped(b"next.py\n")
    project.prelude += """
        from torchsan.fix import command
        fix = command.fix
        command.fix = lambda *a, **k: (fix(*a, **k), print(os.read(0, 99)))[0]
    """
    done = project.fix("train.py")
    assert (done.returncode, done.stdout) == (0, "b'next.py\\n'\n")


def test_a_run_without_a_call_into_pytorch_is_not_called_clean(project):
    project.write("train.py", READS)
    done = project.fix("train.py")
    assert (done.returncode, "no findings" in done.stderr) == (1, False)
    assert "nothing was checked, since the program made no call into PyTorch" in done.stderr


def test_calls_in_a_worker_count(project):
    project.write(
        "train.py",
        """
        import multiprocessing, torch
        worker = multiprocessing.get_context("fork").Process(target=torch.ones, args=(2,))
        worker.start()
        worker.join()
        """,
    )
    done = project.fix("train.py")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "torchsan: no findings")
