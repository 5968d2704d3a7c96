"""examples/finetune_ablation.py, on the pretrained model."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchsan

EXAMPLE = Path(__file__).parents[2] / "examples" / "finetune_ablation.py"
HOOK_LINE = EXAMPLE.read_text().splitlines().index("    heads[..., HEAD] = 0") + 1
STEPS = 2


@pytest.fixture(scope="module")
def finetune():
    from huggingface_hub import hf_hub_download

    example = runpy.run_path(str(EXAMPLE))
    try:
        hf_hub_download(example["MODEL"], "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download {example['MODEL']}: {error}")
    return lambda ablation: example["finetune"](ablation, STEPS)


def differences(model, expected):
    pairs = zip(model.named_parameters(), expected.parameters(), strict=True)
    return [name for (name, a), b in pairs if not (torch.equal(a, b) and torch.equal(a.grad, b.grad))]


def test_the_hooks_line_is_named(finetune):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        finetune("in-place")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"), torchsan.watch() as report:
        finetune("in-place")
    [finding] = report.findings
    assert (finding.kind, finding.location.path, finding.location.line) == (
        "saved-overwritten",
        str(EXAMPLE),
        HOOK_LINE,
    )
    assert "scaled_dot_product_attention saved its result" in str(report)


def test_protect_gives_the_gradients_of_the_out_of_place_version(finetune):
    with torchsan.protect():
        protected = finetune("in-place")
    assert differences(protected, finetune("out-of-place")) == []
    rows = protected.transformer.h[0].attn.c_proj.weight.grad.view(12, -1)
    assert [head for head in range(12) if not rows[head].any()] == [3]


@pytest.mark.exhaustive
def test_without_the_hook_watching_finds_and_changes_nothing(finetune):
    with torchsan.watch() as report:
        watched = finetune("none")
    assert (report.findings, report.faults) == ([], [])
    assert differences(watched, finetune("none")) == []


@pytest.mark.exhaustive
def test_from_the_command_line(finetune, tmp_path, capsys):
    def run(*flags, ablation):
        command = [sys.executable, "-m", "torchsan", "run", "--format=json", "--output=report.json", *flags, EXAMPLE]
        command += ["--ablation", ablation, "--steps", str(STEPS)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        return done.returncode, done.stdout, json.loads((tmp_path / "report.json").read_text())

    status, _, report = run(ablation="in-place")
    assert (status, [each["location"]["line"] for each in report["findings"]]) == (1, [HOOK_LINE])

    finetune("out-of-place")
    status, losses, report = run("--protect", ablation="in-place")
    assert (status, losses) == (0, capsys.readouterr().out)
    assert [each["location"]["line"] for each in report["protected"]] == [HOOK_LINE]

    finetune("none")
    assert run(ablation="none")[:2] == (0, capsys.readouterr().out)
