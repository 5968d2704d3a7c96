"""`torchsan run NOTEBOOK.ipynb`. `run` also checks that no kernel is left."""

import json
import os
import signal

import pytest
from support.launching import finish, run, start, wait_for

SAVE = "import torch\nw = torch.zeros(2, requires_grad=True)\ny = w.exp()"
BUG = [SAVE, "%%time\n\n!echo shell\ny += 1", "y.sum().backward()\nw.grad.tolist()"]
TRAIN = """import torch
try:
    for n in range(99): {}; torch.ones(1, requires_grad=True).exp().backward()
finally: print("saved", n)"""


def write(folder, *texts):
    cells = [{"cell_type": "markdown", "source": "# Title"}, *({"cell_type": "code", "source": t} for t in texts)]
    folder.write("in/n.ipynb", json.dumps({"nbformat": 4, "cells": cells}))
    return "in/n.ipynb"


def places(report):
    assert report["faults"] == []
    return [tuple(found["location"][key] for key in ("path", "cell", "line")) for found in report["findings"]]


def test_a_finding_names_its_cell_and_the_failing_cell_is_the_last(folder):
    notebook = write(folder, "print(input())", *BUG, "print('never')")
    before = (folder.path / notebook).read_bytes()
    done, report = run(folder, notebook)
    assert (done.returncode, places(report)) == (1, [(notebook, 4, 4)]), done.stderr
    assert [other["location"]["cell"] for other in report["findings"][0]["related"]] == [3, 5]
    assert (done.stdout.split()[:2], "never" in done.stdout) == (["typed", "shell"], False)
    for words in ("--> in/n.ipynb:cell 4:4:1", "4 | y += 1", "the cause is at in/n.ipynb:cell 4:4", "1 finding"):
        assert words in done.stderr
    assert "/torchsan/" not in done.stderr
    assert ((folder.path / notebook).read_bytes(), os.listdir(folder.path / "in")) == (before, ["n.ipynb"])


@pytest.mark.exhaustive
def test_protect_and_steps(folder):
    notebook = write(folder, *BUG, TRAIN.format("pass"), "print('never')")
    done, report = run(folder, "--protect", "--steps=3", notebook)
    assert (done.returncode, done.stdout.splitlines()[-2:]) == (0, ["[1.0, 1.0]", "saved 1"]), done.stderr
    assert [entry["location"]["cell"] for entry in report["protected"]] == [3]
    assert done.stderr.startswith("torchsan: protected 1 line")
    assert done.stderr.endswith("torchsan: no findings (stopped after 3 steps)\n")


@pytest.mark.exhaustive
def test_fail_fast(folder):
    done, report = run(
        folder, "--fail-fast", write(folder, TRAIN.format("t = torch.zeros(3); t[[0, 1]].fill_(1)"), "'never'")
    )
    assert (done.returncode, done.stdout, places(report)) == (1, "saved 0\n", [("in/n.ipynb", 2, 3)])


@pytest.mark.exhaustive
def test_a_cells_function_is_located_in_a_worker_too(folder):
    function = "\nimport joblib, torch\ndef f():\n    t = torch.zeros(3); t[[0, 1]].fill_(1)"
    _, report = run(folder, write(folder, function, "joblib.Parallel(2)([joblib.delayed(f)()])"))
    assert places(report) == [("in/n.ipynb", 2, 4)]


def test_a_kernel_that_dies_is_named(folder):
    done, _ = run(folder, write(folder, "import os; os.kill(os.getpid(), 9)"))
    assert (done.returncode, "the notebook ended in cell 2: the kernel died" in done.stderr) == (-9, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_output_comes_at_once_and_a_signal_ends_the_kernel(folder, number):
    process = start(folder, write(folder, "import time\ntry: print('up'); time.sleep(999)\nfinally: print('end')", "1"))
    wait_for(lambda: (folder.path / "stdout").read_text())
    os.killpg(process.pid, number)
    done, _ = finish(folder, process)
    assert (done.returncode, done.stdout) == (-number, "up\nend\n" if number == signal.SIGINT else "up\n")


def test_without_a_kernel_the_error_names_the_extra(folder):
    hidden = "import sys; sys.modules['ipykernel'] = None; from torchsan.cli import main; sys.exit(main())"
    done = folder.python("-c", hidden, "run", write(folder))
    assert (done.returncode, "pip install 'torchsan[notebook]'" in done.stderr) == (2, True)
