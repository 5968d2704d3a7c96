"""mixed-gradient and orphaned-parameter under the libraries that run training loops."""

import contextlib
import functools
import sys

import accelerate
import lightning
import pytest
import torch
import torch.distributed as dist
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import torchsan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
exhaustive = pytest.mark.exhaustive
MIXED, ORPHANED = "mixed-gradient", "orphaned-parameter"


def reported(train):
    with torchsan.watch() as report:
        train()
    assert report.faults == []
    print(report)
    return report.findings_and_hints


def kinds(train):
    return [("hint " if each.is_hint else "") + each.kind for each in reported(train)]


def fit(model, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, enable_model_summary=False, **quiet, **options)
    trainer.fit(model, DataLoader(torch.randn(16, 2), batch_size=2))


class Gan(lightning.LightningModule):
    def __init__(self, toggles):
        super().__init__()
        self.generator, self.critic = nn.Linear(2, 2), nn.Linear(2, 1)
        self.toggles, self.automatic_optimization = toggles, False

    def training_step(self, real, _):
        generator_opt, critic_opt = self.optimizers()
        if self.toggles:
            self.toggle_optimizer(generator_opt)
        fake = self.generator(torch.randn_like(real))
        self.manual_backward(-self.critic(fake).mean())
        generator_opt.step()
        generator_opt.zero_grad()
        if self.toggles:
            self.untoggle_optimizer(generator_opt)
            self.toggle_optimizer(critic_opt)
        self.manual_backward(self.critic(fake.detach()).mean() - self.critic(real).mean())
        critic_opt.step()
        critic_opt.zero_grad()
        if self.toggles:
            self.untoggle_optimizer(critic_opt)

    def configure_optimizers(self):
        return [torch.optim.Adam(each.parameters()) for each in (self.generator, self.critic)]


def test_lightning_with_two_optimizers():
    assert kinds(lambda: fit(Gan(toggles=True))) == []
    (finding,) = reported(lambda: fit(Gan(toggles=False)))
    assert (finding.kind, finding.location.function, finding.is_hint) == (MIXED, "Gan.training_step", False)
    assert finding.facts["clear_before"] == "critic_opt.zero_grad()"


class Stack(lightning.LightningModule):
    def __init__(self, container, optimizer):
        super().__init__()
        self.layers = container([nn.Linear(2, 2), nn.Linear(2, 2)])
        self.head, self.make_optimizer = nn.Linear(2, 1), optimizer

    def training_step(self, x, _):
        return self.head(self.layers[1](self.layers[0](x).tanh())).square().mean()

    def configure_optimizers(self):
        return self.make_optimizer(self.parameters(), lr=0.01)


@exhaustive
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (torch.optim.AdamW, {"accumulate_grad_batches": 3, "gradient_clip_val": 0.1, "precision": "bf16-mixed"}),
        (functools.partial(torch.optim.LBFGS, max_iter=3), {}),
    ],
)
def test_lightning_with_one_optimizer(optimizer, options):
    assert kinds(lambda: fit(Stack(nn.ModuleList, optimizer), **options)) == []
    (finding,) = reported(lambda: fit(Stack(list, optimizer), **options))
    assert (finding.kind, finding.location.function) == (ORPHANED, "Stack.__init__")


def gpt2():
    config = transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def train_with_trainer(model, folder, optimizer=None):
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (16, 6))]
    sizes = {"max_steps": 4, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    arguments = transformers.TrainingArguments(folder, use_cpu=True, report_to=[], disable_tqdm=True, **sizes)
    transformers.Trainer(model, arguments, train_dataset=rows, optimizers=(optimizer, None)).train()


@exhaustive
@pytest.mark.parametrize(("is_loaded", "expected"), [(True, []), (False, [f"hint {ORPHANED}"])])
def test_trainer_on_the_first_block_only(tmp_path, is_loaded, expected):
    gpt2().save_pretrained(tmp_path / "saved")

    def train():
        model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "saved") if is_loaded else gpt2()
        train_with_trainer(model, tmp_path, torch.optim.AdamW(model.transformer.h[0].parameters()))

    assert kinds(train) == expected


@exhaustive
@pytest.mark.parametrize(("is_late", "expected"), [(False, []), (True, [ORPHANED])])
def test_trainer_with_a_new_head(tmp_path, is_late, expected):
    def train():
        model = gpt2()
        model.resize_token_embeddings(40, mean_resizing=False)
        optimizer = torch.optim.AdamW(model.parameters()) if is_late else None
        model.transformer.ln_f = nn.LayerNorm(8)
        train_with_trainer(model, tmp_path, optimizer)

    assert kinds(train) == expected


@exhaustive
@pytest.mark.parametrize(("clears", "expected"), [(True, []), (False, [MIXED])])
def test_accelerate_with_accumulation(clears, expected):
    def train():
        accelerator, model = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3), nn.Linear(2, 1)
        model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
        for x in torch.randn(12, 4, 2):
            with accelerator.accumulate(model):
                accelerator.backward(model(x).square().mean())
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                if clears:
                    optimizer.zero_grad()

    try:
        assert kinds(train) == expected
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        accelerate.state.GradientState._reset_state()


@pytest.fixture
def process_group(monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@exhaustive
@pytest.mark.parametrize("is_view", [False, True])
@pytest.mark.parametrize("clearing", ["drop", "zero", "none"])
def test_ddp_with_accumulation(process_group, is_view, clearing):
    def train():
        network = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
        model = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=is_view)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for number, x in enumerate(torch.randn(12, 4, 2)):
            with contextlib.nullcontext() if number % 2 else model.no_sync():
                model(x).square().mean().backward()
            if number % 2:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                if clearing != "none":
                    optimizer.zero_grad(set_to_none=clearing == "drop")

    assert kinds(train) == ([MIXED] if clearing == "none" else [])


@exhaustive
@pytest.mark.parametrize("wrap", ["reentrant", "compiled"])
def test_a_critic_that_hides_its_graph(wrap):
    def train():
        generator, network = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1))
        optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (generator, network)]
        critic = torch.compile(network, backend="aot_eager") if wrap == "compiled" else network
        for noise, real in torch.randn(5, 2, 3, 2):
            fake = generator(noise)
            (critic(fake.detach()).mean() - critic(real).mean()).backward()
            score = checkpoint(critic, fake, use_reentrant=True) if wrap == "reentrant" else critic(fake)
            (-score.mean()).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

    (finding,) = reported(train)
    assert (finding.kind, "inputs" in finding.facts) == (MIXED, wrap == "compiled")
