"""`fix --choose` gives the numbers of a cure that was written without it, or leaves the file alone and says why."""

from pathlib import Path

import pytest
from support.programs import plain, report_of

LOOPS = Path(__file__).with_name("training_loops")
CURES = ["recompute", "simultaneous"]
PRELUDE = """\
import copy

import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def sgd(*modules):
    return torch.optim.SGD([p for module in modules for p in module.parameters()], lr=0.2, momentum=0.5)


def show(*modules):
    print([round(p.double().sum().item(), 4) + 0 for module in modules for p in module.parameters()])


"""
ORACLE = """\
def descend_together(*pairs):
    weights = [optimizer.param_groups[0]["params"] for optimizer, _ in pairs]
    slopes = [torch.autograd.grad(loss, own, retain_graph=True) for (_, loss), own in zip(pairs, weights)]
    for (optimizer, _), own, gradients in zip(pairs, weights, slopes):
        for weight, gradient in zip(own, gradients):
            weight.grad = gradient
        optimizer.step()


"""


def program(name, version):
    lines = (line.partition("  #: ") for line in (LOOPS / f"{name}.txt").read_text().splitlines())
    text = "".join(f"{code}\n" for code, _, versions in lines if not versions or version in versions.split())
    return PRELUDE + (ORACLE if version != "bug" else "") + text


def fix(project, source, *flags):
    project.write("train.py", source)
    done = project.fix(*flags, "train.py")
    print(done.stdout, done.stderr, sep="\n")
    assert "fault in torchsan" not in done.stderr
    return done


def every_cure():
    by_default = {("one_helper_for_each_player", "recompute"), ("scaler_and_autocast", "simultaneous")}
    for each in ((path.stem, cure) for path in sorted(LOOPS.glob("*.txt")) for cure in CURES):
        yield pytest.param(*each, marks=() if each in by_default else pytest.mark.exhaustive)


@pytest.mark.parametrize(("name", "cure"), list(every_cure()))
def test_a_cure_gives_the_numbers_of_its_algorithm(project, name, cure):
    if "lightning" in name:
        pytest.importorskip("lightning")
    source = program(name, "bug")
    meant = {each: plain(program(name, each)) for each in CURES}
    assert [each.error for each in meant.values()] == [None, None]
    assert meant["recompute"].output != meant["simultaneous"].output
    done = fix(project, source, "--write", "--choose", cure)
    assert done.returncode == 0
    edited = project.read("train.py")
    assert (plain(edited).error, plain(edited).output) == (None, meant[cure].output)
    assert all(line[line.index("# ") :] in edited for line in source.splitlines() if "# " in line)
    assert report_of("run", edited).findings == []
