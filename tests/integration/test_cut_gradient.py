"""cut-gradient under real trainers and DDP: it names the cut, and is quiet without one."""

import lightning
import pytest
import torch
import torch.distributed as dist
import transformers
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import torchsan
from torchsan.source.lines import lines_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def cuts_in(report):
    """For each finding and hint: its text, what it does, and to which parameters."""
    assert report.faults == []
    found = []
    for each in (each for each in (*report.findings, *report.hints) if each.kind == "cut-gradient"):
        text = lines_at(each.location)[each.location.line - 1][each.location.column - 1 : each.location.end_column - 1]
        found.append((text, each.facts["effect"], each.facts["parameters"]))
    return found


class Adapter(nn.Module):
    def __init__(self, cut):
        super().__init__()
        self.down, self.up = nn.Linear(8, 2, bias=False), nn.Linear(2, 8)
        self.cut = cut

    def forward(self, x):
        return x + self.up(self.cut(self.down(x)))


def detached(code):
    return code.detach()


each_way = pytest.mark.parametrize("cut", [detached, torch.tanh])


class Regressor(lightning.LightningModule):
    def __init__(self, cut):
        super().__init__()
        self.adapter = Adapter(cut)

    def training_step(self, batch, _):
        loss = self.adapter(batch).square().mean()
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, _):
        self.log("spread", self.adapter(batch).std())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class Adversaries(lightning.LightningModule):
    def __init__(self, cut):
        super().__init__()
        self.automatic_optimization, self.cut = False, cut
        self.generator, self.critic = nn.Linear(8, 8, bias=False), nn.Linear(8, 1)

    def training_step(self, batch, _):
        generator_opt, critic_opt = self.optimizers()
        fake = self.generator(batch)
        self.update(critic_opt, self.critic(fake.detach()).mean() - self.critic(batch).mean())
        self.update(generator_opt, (fake - batch).square().mean() - self.critic(self.cut(fake)).mean())

    def update(self, optimizer, loss):
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()

    def configure_optimizers(self):
        return torch.optim.Adam(self.generator.parameters()), torch.optim.Adam(self.critic.parameters())


def fit(model, **options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    batches = DataLoader(torch.randn(9, 8))
    lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet, **options).fit(model, batches, batches)


@each_way
def test_lightning_with_accumulation_clipping_and_autocast(cut):
    with torchsan.watch() as report:
        model = Regressor(cut)
        fit(model, accumulate_grad_batches=3, gradient_clip_val=0.1, precision="bf16-mixed")
    expected = [("code.detach()", "no_gradient", ["model.adapter.down.weight"])]
    assert cuts_in(report) == (expected if cut is detached else [])


@pytest.mark.exhaustive
@each_way
def test_lightning_with_manual_optimization(cut):
    with torchsan.watch() as report:
        model = Adversaries(cut)
        fit(model)
    assert cuts_in(report) == ([("code.detach()", "idle_term", ["model.generator.weight"])] if cut is detached else [])


@pytest.mark.exhaustive
@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": False}, {"use_reentrant": True}])
@each_way
def test_the_trainer_with_accumulation_and_checkpointing(cut, checkpointing, tmp_path):
    config = transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (64, 4))]
    arguments = transformers.TrainingArguments(
        tmp_path,
        use_cpu=True,
        max_steps=3,
        gradient_accumulation_steps=2,
        gradient_checkpointing=bool(checkpointing),
        gradient_checkpointing_kwargs=checkpointing,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    with torchsan.watch() as report:
        model = transformers.GPT2LMHeadModel(config)
        model.transformer.h[1].mlp = Adapter(cut)
        transformers.Trainer(model, arguments, train_dataset=rows).train()
    expected = [("code.detach()", "no_gradient", ["model.transformer.h.1.mlp.down.weight"])]
    is_hidden = checkpointing == {"use_reentrant": True}
    assert cuts_in(report) == (expected if cut is detached and not is_hidden else [])


@pytest.mark.skipif(not dist.is_available(), reason="this build has no torch.distributed")
@pytest.mark.exhaustive
@each_way
def test_ddp_with_unused_parameters_and_a_scaler(cut, tmp_path):
    dist.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        with torchsan.watch() as report:
            model = DistributedDataParallel(Adapter(cut), find_unused_parameters=True, gradient_as_bucket_view=True)
            optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
            for x in torch.randn(4, 2, 8):
                with model.no_sync():
                    scaler.scale(model(x[0]).square().mean()).backward()
                scaler.scale(model(x[1]).square().mean()).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
    finally:
        dist.destroy_process_group()
    expected = [("code.detach()", "no_gradient", ["model.module.down.weight"])]
    assert cuts_in(report) == (expected if cut is detached else [])
