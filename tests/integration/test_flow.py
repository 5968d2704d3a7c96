"""The flows of real trainers and a real model."""

import lightning
import pytest
import torch
import transformers
from support.flows import fates, reaches, statuses
from torch import nn
from torch.utils.data import DataLoader

import torchsan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder, self.spare = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)

    def training_step(self, batch, _):
        code = self.encoder(batch)
        fit = (self.decoder(code) - batch).square().mean()
        return fit + 0.1 * code.abs().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class Adversaries(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.critic = nn.Linear(4, 4), nn.Linear(4, 1)

    def training_step(self, batch, _):
        opt_g, opt_c = self.optimizers()
        self.update(opt_g, lambda: -self.critic(self.generator(batch)).mean())
        self.update(opt_c, lambda: self.critic(self.generator(batch)).mean() - self.critic(batch).mean())

    def update(self, optimizer, loss):
        self.toggle_optimizer(optimizer)
        self.manual_backward(loss())
        optimizer.step()
        optimizer.zero_grad()
        self.untoggle_optimizer(optimizer)

    def configure_optimizers(self):
        return torch.optim.Adam(self.generator.parameters()), torch.optim.Adam(self.critic.parameters())


def flow_under_lightning(model, **options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    with torchsan.watch() as report:
        lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet, **options).fit(model, DataLoader(torch.randn(6, 4)))
    assert report.flow.faults == ()
    return report.flow


def test_lightning_with_accumulation_and_clipping():
    flow = flow_under_lightning(Autoencoder(), accumulate_grad_batches=3, gradient_clip_val=0.1)
    (call,) = flow.backwards
    assert reaches(call) == {
        "fit = (self.decoder(code) - batch).square().mean()": {"model.encoder", "model.decoder"},
        "0.1 * code.abs().mean()": {"model.encoder"},
    }
    assert [(each.used, each.cleared) for each in call.gradients] == [(6, 0)] * 2
    assert statuses(flow)["model.spare"] == "unreached"


@pytest.mark.exhaustive
def test_lightning_with_toggled_optimizers():
    flow = flow_under_lightning(Adversaries())
    assert fates(flow) == [{"model.generator": "stepped"}, {"model.critic": "stepped"}]
    assert [call.gradients[0].optimizers for call in flow.backwards] == [("opt_g",), ("opt_c",)]


@pytest.mark.exhaustive
def test_gpt2_under_the_trainer_fits_a_screen(tmp_path):
    config = transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=12, n_head=2, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config)
    model.transformer.h[:6].requires_grad_(False)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (32, 4))]
    arguments = transformers.TrainingArguments(
        tmp_path, use_cpu=True, max_steps=2, gradient_accumulation_steps=2, save_strategy="no", report_to=[]
    )
    with torchsan.watch() as report:
        transformers.Trainer(model, arguments, train_dataset=rows).train()
    trained = "model.transformer.{wte, wpe, h[6-11], ln_f}"
    assert statuses(report.flow) == {trained: "trained", "model.transformer.h[0-5]": "frozen"}
    (call,) = report.flow.backwards
    assert [(each.used, each.cleared) for each in call.gradients] == [(4, 0)]
    assert "cross_entropy" in call.terms[0].text
    assert len(str(report.flow).splitlines()) < 24
