"""Lightning's and transformers' Trainer, with accumulation, clipping, bfloat16 autocast and checkpointing."""

import inspect
import json
import subprocess
import sys
import textwrap

import lightning
import pytest
import torch
import transformers
from support.sameness import assert_identical, assert_undisturbed, seeded
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import torchsan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Gate(nn.Module):
    """The user's own module, right or with a bug."""

    def __init__(self, variant):
        super().__init__()
        self.variant = variant
        self.linear = nn.Linear(16, 16)

    def forward(self, x):
        gate = torch.sigmoid(self.linear(x))
        if self.variant == "lost":
            gate[..., [0, 1]].zero_()
        elif self.variant == "overwritten":
            gate[..., 2:4] += 1
        else:
            gate = gate.clone()
            gate[..., 2:4] += 1
        return x * gate


def line_of(text):
    lines, first = inspect.getsourcelines(Gate)
    return first + next(number for number, line in enumerate(lines) if text in line)


class Regressor(lightning.LightningModule):
    def __init__(self, variant, checkpointing):
        super().__init__()
        self.checkpointing = checkpointing
        self.stem = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True))
        self.block = nn.Sequential(Gate(variant), nn.Dropout(0.1), nn.Linear(16, 1))

    def training_step(self, batch, _):
        hidden = self.stem(batch)
        output = checkpoint(self.block, hidden, **self.checkpointing) if self.checkpointing else self.block(hidden)
        loss = nn.functional.mse_loss(output, batch[:, :1])
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, _):
        self.log("spread", self.block(self.stem(batch)).std())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def with_lightning(variant, checkpointing, folder, device):
    model, batches = Regressor(variant, checkpointing), DataLoader(torch.randn(16, 4), batch_size=4, shuffle=True)
    trainer = lightning.Trainer(
        accelerator=device.type,
        devices=1,
        max_epochs=2,
        accumulate_grad_batches=2,
        gradient_clip_val=0.1,
        precision="bf16-mixed",
        callbacks=[lightning.pytorch.callbacks.ModelCheckpoint(monitor="spread")],
        logger=lightning.pytorch.loggers.CSVLogger(folder),
        default_root_dir=folder,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, batches, batches)
    assert trainer.global_step == 4
    return dict(model.state_dict())


def with_transformers(variant, checkpointing, folder, device):
    config = transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config)
    model.transformer.h[1].mlp = nn.Sequential(Gate(variant), model.transformer.h[1].mlp)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (8, 6))]
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=device.type == "cpu",
        max_steps=4,
        learning_rate=1e-2,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        max_grad_norm=0.1,
        bf16=True,
        gradient_checkpointing=bool(checkpointing),
        gradient_checkpointing_kwargs=checkpointing,
        eval_strategy="epoch",
        save_strategy="epoch",
        report_to=[],
        disable_tqdm=True,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # with more, the Trainer would use DataParallel
    assert transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows).train().global_step == 4
    return dict(model.state_dict())


@pytest.fixture(
    params=[None, {"use_reentrant": False}, {"use_reentrant": True}], ids=["kept", "recomputed", "reentrant"]
)
def checkpointing(request):
    return request.param


@pytest.fixture(params=[with_lightning, with_transformers])
def train(request, checkpointing, tmp_path, device):
    return lambda variant: seeded(lambda: request.param(variant, checkpointing, tmp_path, device))


def test_correct_training_is_undisturbed_and_protect_mends_the_bug(train):
    expected = train("right")
    assert_undisturbed(lambda: train("right")[0], expected)
    with torchsan.protect():
        assert_identical(train("overwritten"), expected)


@pytest.mark.exhaustive
def test_an_overwritten_save_is_named_in_the_users_module(train, checkpointing):
    if checkpointing == {"use_reentrant": False}:  # PyTorch's check is off, and it trains on a wrong gradient
        kind = "untracked-write"
        with torchsan.watch() as report:
            train("overwritten")
    else:
        kind = "saved-overwritten"
        with pytest.raises(RuntimeError, match="modified by an inplace operation"), torchsan.watch() as report:
            train("overwritten")
    assert found_in(report) == [(kind, "Gate.forward", line_of("+= 1"))]
    assert [each.location.line for each in report.findings[0].related if each.role == "saved"] == [line_of("sigmoid")]


@pytest.mark.exhaustive
def test_a_lost_write_is_named_in_the_users_module(train):
    with torchsan.watch() as report:
        train("lost")
    assert found_in(report) == [("lost-write", "Gate.forward", line_of("zero_"))]


def found_in(report):
    assert report.faults == []
    return [(each.kind, each.location.function, each.location.line) for each in report.findings]


def run(folder, files, *words):
    for name, text in files.items():
        (folder / name).write_text(textwrap.dedent(text).lstrip())
    command = [sys.executable, "-m", "torchsan", "run", "--format", "json", "--output", "report.json", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    return done, json.loads((folder / "report.json").read_text())


@pytest.mark.exhaustive
def test_the_ranks_that_lightning_starts_are_watched_and_protected(tmp_path):
    script = """
        import lightning, torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(2))

            def training_step(self, batch, _):
                y = self.weight.exp()
                if self.global_rank == 1:
                    y[[0, 1]].zero_()
                    y += 5
                return y.sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=1)

        model = Model()
        quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
        trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_steps=1, **quiet)
        trainer.fit(model, torch.utils.data.DataLoader(torch.zeros(2)))
        trainer.print(model.weight.tolist())
    """
    done, report = run(tmp_path, {"train.py": script}, "--protect", "train.py")
    assert (done.returncode, report["faults"]) == (1, []), done.stderr
    assert "[-1.0, -1.0]" in done.stdout
    assert [(each["kind"], each["location"]["line"], each["ranks"]) for each in report["findings"]] == [
        ("lost-write", 11, [1])
    ]
    assert [each["location"]["line"] for each in report["protected"]] == [12]
    assert done.stderr.count("warning[lost-write]") == 1


@pytest.mark.parametrize("program", [["main.py"], ["-m", "main"]], ids=" ".join)
def test_copies_of_the_program_run_as_before(tmp_path, program):
    script = """
        import os, subprocess, sys
        if sys.argv[1] == "copy":
            print(__name__, sys.argv[1:], sys.path[0] == os.getcwd(), input())
            sys.exit(7)
        command = [sys.executable, *sys.argv[1:], "copy", "--steps"]
        done = subprocess.run(command, input="typed", text=True)
        print(done.returncode, done.args == command, flush=True)
    """
    done, _ = run(tmp_path, {"main.py": script}, *program, *program)
    assert done.stdout.splitlines() == ["__main__ ['copy', '--steps'] True typed", "7 True"], done.stderr
