"""`fix --choose` gives the numbers of a cure that was written without it, or leaves the file alone and says why."""

import json
import subprocess
import textwrap
from pathlib import Path

import pytest
from fix.test_notebooks import notebook
from support.programs import plain, report_of

from torchsan import cli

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
    assert (done.returncode, "edit[stale-weights]" in done.stderr) == (0, True)
    edited = project.read("train.py")
    assert (plain(edited).error, plain(edited).output) == (None, meant[cure].output)
    assert all(line[line.index("# ") :] in edited for line in source.splitlines() if "# " in line)
    assert report_of("run", edited).findings == []


GAN = PRELUDE + textwrap.dedent("""\
    G, D = mlp(3, 4), mlp(4, 1)
    g_opt, d_opt = sgd(G), sgd(D)
    for real in torch.randn(4, 6, 4):
        fake = G(torch.randn(6, 3))
        d_loss = D(fake.detach()).mean() - D(real).mean()
        g_loss = -D(fake).mean() + fake.square().mean()
        d_opt.zero_grad()
        d_loss.backward()
        d_opt.step()
        g_opt.zero_grad()
        g_loss.backward()
        g_opt.step()
    """)
FORWARD = "    g_loss = -D(fake).mean() + fake.square().mean()\n"
RECOMPUTED = GAN.replace(FORWARD, "").replace("    g_opt.zero_grad()\n", FORWARD + "    g_opt.zero_grad()\n")


def test_without_a_choice_both_cures_are_shown_and_none_is_made(project):
    done = fix(project, GAN, "--write")
    assert (done.returncode, done.stdout, project.read("train.py")) == (1, "", GAN)
    _, first, second = done.stderr.split("\n--choose ")
    assert first.startswith("recompute: ")
    assert second.startswith("simultaneous: ")
    assert "gets the gradient of its own loss in the original (8 steps)" in first
    assert "inputs" not in first
    assert "+    g_loss.backward(inputs=list(G.parameters()))" in second
    assert "note:" not in first + second


@pytest.mark.parametrize(("word", "advice"), [("recomputed", "did you mean 'recompute'?"), ("", "not ''")])
def test_an_unknown_cure_is_a_usage_error(capsys, word, advice):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["fix", "--choose", word, "train.py"])
    message = capsys.readouterr().err
    assert "takes recompute or simultaneous for stale-weights" in message
    assert advice in message


@pytest.mark.exhaustive
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_chosen_cure_is_a_patch_like_any_other(project, newline):
    source = GAN.rstrip().replace("\n", newline).replace("    ", "\t").encode()
    (project.path / "train.py").write_bytes(source)
    assert project.fix("--choose=recompute", "train.py").returncode == 1
    assert (project.path / "train.py").read_bytes() == source
    subprocess.run(["git", "apply", "../out"], cwd=project.path, check=True)
    meant = RECOMPUTED.rstrip().replace("\n", newline).replace("    ", "\t")
    assert (project.path / "train.py").read_bytes() == meant.encode()


@pytest.mark.exhaustive
@pytest.mark.parametrize("cure", CURES)
def test_in_a_notebook(project, cure):
    pytest.importorskip("ipykernel")
    name = "losses_with_logs_from_another_method"
    cells = program(name, "bug").split("\n\n\n")
    project.write("train.ipynb", notebook(*cells))
    done = project.fix("--write", "--choose", cure, "train.ipynb")
    assert done.returncode == 0, done.stderr
    edited = ["".join(each["source"]) for each in json.loads(project.read("train.ipynb"))["cells"][1:]]
    assert edited[:4] == cells[:4]
    assert plain("\n".join(edited)).output == plain(program(name, cure)).output


@pytest.mark.exhaustive
@pytest.mark.parametrize("cure", CURES)
def test_across_files(project, cure):
    name = "losses_with_logs_from_another_method"
    library, start, rest = program(name, "bug").partition("model = Inpainter()")
    project.write("models.py", library)
    done = fix(project, f"import torch\nfrom models import Inpainter, show\n{start}{rest}", "--write", "--choose", cure)
    assert done.returncode == 0
    assert project.python("train.py").stdout == plain(program(name, cure)).output


@pytest.mark.exhaustive
def test_what_else_changes_is_said(project):
    said = fix(project, program("gan_with_dropout_and_batch_norm", "bug")).stderr
    _, first, second = said.split("\n--choose ")
    assert "note: the edited program draws more random numbers" in first
    assert "note: the buffers of BatchNorm1d" in first
    assert "note:" not in second
    assert (
        "no longer gets the gradient from" in fix(project, program("gradients_cleared_only_at_the_top", "bug")).stderr
    )


@pytest.mark.exhaustive
def test_the_cures_of_several_stale_steps_are_shown_once(project):
    said = fix(project, program("cycle_gan_with_three_optimizers", "bug")).stderr
    assert (said.count("\n--choose recompute"), said.count("\n--choose simultaneous")) == (1, 1)
    assert said.count("the edits shown above cure this too") == said.count("error[stale-weights]") - 1


@pytest.mark.exhaustive
def test_a_later_bug_is_mended_too(project):
    later = "h = torch.ones(2, requires_grad=True).exp()\nh += 1\nh.sum().backward()\n"
    done = fix(project, GAN + later, "--write", "--choose", "recompute")
    assert (done.returncode, project.read("train.py")) == (0, RECOMPUTED + later.replace("h += 1", "h = h + 1"))


@pytest.mark.exhaustive
def test_an_endless_program_needs_only_steps(project):
    def endless(source):
        return source.replace("for real in torch.randn(4, 6, 4):", "while True:\n    real = torch.randn(6, 4)")

    done = fix(project, endless(GAN), "--write", "--steps", "2", "--choose", "simultaneous")
    assert (done.returncode, project.read("train.py")) == (1, endless(GAN))
    done = fix(project, endless(GAN), "--write", "--steps", "6", "--choose", "recompute")
    assert (done.returncode, project.read("train.py")) == (0, endless(RECOMPUTED))


LEFT_ALONE = {
    "a hidden state": (
        "recompute",
        PRELUDE
        + textwrap.dedent("""\
            cell, state = nn.GRUCell(4, 4), None
            optimizer = sgd(cell)
            for x in torch.randn(3, 6, 4):
                state = cell(x, state)
                optimizer.zero_grad()
                state.sum().backward(retain_graph=True)
                optimizer.step()
            """),
        "comes from an earlier round",
    ),
    "no second step": ("recompute", GAN.replace("    g_opt.step()\n", ""), "no optimizer steps on the gradient from"),
    "shared weights": ("simultaneous", GAN.replace("sgd(G), sgd(D)", "sgd(G, D[0]), sgd(D)"), "the same weights"),
    "a jump between the steps": (
        "simultaneous",
        GAN.replace("    g_opt.zero_grad()\n", "    if real[0, 0] > 5:\n        continue\n    g_opt.zero_grad()\n"),
        "would then skip the step too",
    ),
    "a third optimizer for both losses": (
        "simultaneous",
        GAN.replace("sgd(G), sgd(D)", "sgd(G), sgd(D)\nE = mlp(4, 4)\ne_opt = sgd(E)")
        .replace("D(fake).mean()", "D(E(fake)).mean()")
        .replace("D(real)", "D(E(real))")
        + "    e_opt.step()\n    e_opt.zero_grad()\n",
        "and that may be meant",
    ),
    "a gradient that is read": (
        "simultaneous",
        GAN.replace("torch.randn(6, 3))", "z := torch.randn(6, 3).requires_grad_())")
        + "    size = 0 if z.grad is None else z.grad.norm()\n",
        "would keep it empty",
    ),
    "an optimizer that starts late": (
        "simultaneous",
        GAN.replace("sgd(G), sgd(D)", "sgd(G), sgd(D)\nE = mlp(3, 3)\ne_opt, seen = sgd(E), []")
        .replace("torch.randn(6, 3)", "E(torch.randn(6, 3))")
        .replace("randn(4, 6, 4)", "randn(32, 6, 4)")
        + "    seen.append(1)\n    if len(seen) > 30:\n        e_opt.step()\n    e_opt.zero_grad()\n",
        "comes only later in the run",
    ),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", LEFT_ALONE)
def test_what_cannot_be_proved_is_left_alone(project, case):
    cure, source, reason = LEFT_ALONE[case]
    done = fix(project, source, "--write", "--choose", cure)
    assert (done.returncode, project.read("train.py")) == (1, source)
    assert "error[stale-weights]" in done.stderr
    assert reason in done.stderr


HINTED_CUT = """\
length = torch.tensor(2.0, requires_grad=True)
for angle in torch.arange(4.0):
    penalty = length.detach().abs()
    loss = (length * angle).square() + penalty
    loss.backward()
"""


@pytest.mark.exhaustive
def test_a_cut_that_the_error_had_hidden_does_not_count_against_the_cure(project):
    assert [each.kind for each in report_of("run", RECOMPUTED + HINTED_CUT).hints] == ["cut-gradient"]
    done = fix(project, GAN + HINTED_CUT, "--write", "--choose", "recompute")
    assert (done.returncode, project.read("train.py")) == (0, RECOMPUTED + HINTED_CUT)


WRONG_EDITS = {
    "adds a cut": (RECOMPUTED + HINTED_CUT, "it causes cut-gradient"),
    "detaches the term": (RECOMPUTED.replace("-D(fake)", "-D(fake.detach())"), "the gradient of its own loss"),
    "shifts the loss": (RECOMPUTED.replace("-D(fake)", "1 - D(fake)"), "would have another value"),
    "drops the clearing": (RECOMPUTED.replace("    g_opt.zero_grad()\n", ""), "the gradient of its own loss"),
    "drops a step": (RECOMPUTED.replace("    g_opt.step()\n", ""), "before the later optimizer's first step"),
    "steps twice": (RECOMPUTED + "    g_opt.step()\n", "another optimizer"),
    "changes a rate": (RECOMPUTED + "    d_opt.param_groups[0]['lr'] /= 2\n", "another learning rate"),
    "writes to weights": (RECOMPUTED + "    D[0].bias.data.mul_(0.5)\n", "other code that writes to weights"),
    "sums both losses": (
        GAN.replace("    d_opt.step()\n", "").replace("    g_opt.step()\n", "    d_opt.step()\n    g_opt.step()\n"),
        "the gradient of its own loss",
    ),
}


@pytest.mark.parametrize(
    "case",
    [each if each == "sums both losses" else pytest.param(each, marks=pytest.mark.exhaustive) for each in WRONG_EDITS],
)
def test_the_proof_refuses_a_wrong_edit(project, case):
    """Each of these runs without an error. It is put in the place of the real rewrite."""
    text, reason = WRONG_EDITS[case]
    assert plain(text).error is None
    project.prelude = textwrap.dedent(f"""
        from torchsan.kinds.stale_weights.cures import recompute, stale_pass

        def rewrite(stale):
            code = stale.context.at(stale.stack[-1])[0]
            return stale_pass.Rewrite(code.splice(0, len(code.source.text), {text!r}))

        recompute.rewrite = rewrite
        """)
    done = fix(project, GAN, "--write", "--choose", "recompute")
    assert (done.returncode, project.read("train.py")) == (1, GAN)
    assert reason in done.stderr
