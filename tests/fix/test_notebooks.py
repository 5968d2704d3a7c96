"""`fix` on notebooks, in a real kernel."""

import json
import subprocess

import pytest
from support.machines import sampled

pytest.importorskip("ipykernel")


def notebook(*sources):
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# h += 1 \xe9"]}]
    for source in sources:
        output = {"output_type": "stream", "name": "stdout", "text": ["h += 1\n"]}
        lines = source.splitlines(keepends=True)
        cells.append({"source": lines, "cell_type": "code", "execution_count": 7, "metadata": {}, "outputs": [output]})
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}, indent=1) + "\n"


@pytest.mark.parametrize("way", sampled(["", "overlay as a user", "landlock", "copy"], ""))
def test_the_patch_changes_only_the_edited_cell_and_the_runs_change_nothing(project, way):
    cells = [
        "%env MINE=1\nimport torch\n!echo new > log\ntorch.save(1, 'model.pt')",
        "\ndef block(w):\n    h = w.exp()\n    h += 1\n    return h",
        "%%time\nblock(torch.ones(3, requires_grad=True)).sum().backward()",
    ]
    project.write("work/train.ipynb", notebook(*cells))
    for name in ("work/log", "work/model.pt"):
        project.write(name, "old")
    project.contain_by(way)
    before = project.files()
    done = project.fix("work/train.ipynb")
    assert (done.returncode, project.files()) == (1, before)
    assert "edit[saved-overwritten]: work/train.ipynb:cell 3:4: " in done.stderr
    assert "\n-    h += 1\n+    h = h + 1\n" in done.stderr
    subprocess.run(["git", "apply", "../out"], cwd=project.path, check=True)
    assert project.read("work/train.ipynb") == notebook(*(each.replace("h += 1", "h = h + 1") for each in cells))


@pytest.mark.exhaustive
def test_edits_in_cells_and_modules_use_the_notebooks_imports(project):
    cells = [
        "import torch as th\nimport parts",
        "t = th.arange(4.0)\npicked = th.gather(t, 0, [2, 1])",
        "t[[0, 1]].copy_(picked)",
        "print(t, parts.clipped(t))",
    ]
    project.write("parts.py", "def clipped(x):\n    x = x + 1\n    x.clamp(0, 1)\n    return x\n")
    project.write("train.ipynb", notebook(*cells))
    done = project.fix("--write", "train.ipynb")
    assert done.returncode == 0, done.stderr
    cells[1] = cells[1].replace("[2, 1]", "th.tensor([2, 1], device=t.device)")
    cells[2] = "t[[0, 1]] = picked"
    assert project.read("train.ipynb") == notebook(*cells)
    assert "x = x.clamp(0, 1)" in project.read("parts.py")


@pytest.mark.exhaustive
def test_steps_end_an_endless_cell(project):
    loop = "while True:\n    h = w.exp()\n    h += 1\n    h.sum().backward()\n    print(w.grad)"
    project.write("train.ipynb", notebook("import torch\nw = torch.ones(3, requires_grad=True)", loop))
    done = project.fix("--write", "--steps", "3", "train.ipynb")
    assert (done.returncode, "3 gradients" in done.stderr) == (0, True), done.stderr


@pytest.mark.exhaustive
def test_what_is_left_and_a_failure_are_shown_by_cell(project):
    project.write("train.ipynb", notebook("import torch", "\nprint(torch.empty(3) + 1)", "{}['key']"))
    done = project.fix("--write", "train.ipynb")
    assert done.returncode == 1
    assert "--> train.ipynb:cell 3:2:7" in done.stderr
    assert "2 | print(torch.empty(3) + 1)" in done.stderr
    assert "KeyError: 'key'" in done.stderr


@pytest.mark.exhaustive
def test_a_kernel_that_dies_is_said(project):
    project.write("train.ipynb", notebook("import os\nos.kill(os.getpid(), 9)"))
    done = project.fix("train.ipynb")
    assert (done.returncode, "no findings up to the failure" in done.stderr) == (128 + 9, True)


@pytest.mark.parametrize(
    ("words", "said"), [(["a.ipynb", "-x"], "takes no arguments"), (["b.ipynb"], "not a notebook"), (["c.ipynb"], "c.")]
)
def test_a_wrong_call_gets_one_line(project, words, said):
    project.write("a.ipynb", notebook("1"))
    project.write("b.ipynb", "{")
    done = project.fix(*words)
    [line] = done.stderr.splitlines()
    assert (done.returncode, said in line) == (2, True)
