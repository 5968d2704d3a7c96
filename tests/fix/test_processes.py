"""`fix` ends a job of several processes, and says which of them it has not watched."""

import pytest

LOST = "import torch\nt = torch.zeros(5, 2)\nt[[2, 4]].copy_(torch.ones(2, 2))\nprint(t.sum().item())\n"


def test_steps_end_a_job_whose_evaluator_never_calls_backward(project):
    project.write(
        "train.py",
        """
        import multiprocessing, time, torch

        def learn():
            w = torch.ones(1, requires_grad=True)
            while True:
                (w * w).sum().backward()

        context = multiprocessing.get_context("fork")
        workers = [context.Process(target=learn), context.Process(target=time.sleep, args=(10**6,))]
        [each.start() for each in workers]
        [each.join() for each in workers]
        """,
    )
    done = project.fix("--steps", "2", "train.py")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "torchsan: no findings")


def test_a_python_that_is_not_watched_is_named(project):
    project.write("part.py", LOST)
    project.write("sweep.py", "import subprocess, sys\nsubprocess.run([sys.executable, 'part.py', '--rate', '1'])")
    done = project.fix("--write", "sweep.py")
    assert (done.returncode, project.read("part.py")) == (1, LOST)
    assert "nothing was checked" in done.stderr
    assert done.stderr.count("not covered: `python part.py` uses torch in another Python") == 1


@pytest.mark.parametrize("words", [["--", "sh", "train.sh"], ["train.sh"], ["sh", "train.sh"]])
def test_a_command_is_refused_with_advice(project, words):
    project.write("train.sh", "python train.py")
    done = project.fix(*words)
    assert done.returncode == 2
    assert "Name the script or module that the command starts" in done.stderr


def test_a_program_that_leaves_by_os_exit_gets_its_edit(project):
    project.write("train.py", LOST, "import os\nos._exit(0)")
    assert project.fix("--write", "train.py").returncode == 0
    assert "t[[2, 4]] = " in project.read("train.py")


def test_a_program_that_replaces_itself_is_not_called_clean(project):
    project.write("train.py", "import os, sys\nos.execv(sys.executable, [sys.executable, 'other.py'])")
    done = project.fix("train.py")
    assert (done.returncode, "not covered: the program replaces itself" in done.stderr) == (1, True)
