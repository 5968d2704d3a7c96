"""Correct code that others wrote gets no finding, and gives the same bits, watched or protected."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.architectures import ARCHITECTURES, train_and_generate
from support.sameness import assert_undisturbed
from torch import nn

import torchsan

TESTS = Path(__file__).parents[1]
SAMPLED_ARCHITECTURES = {"gpt2", "mixtral", "t5", "resnet"}
SAMPLED_MODULES = ["BatchNorm2d", "Embedding", "GRUCell", "MultiheadAttention", "ReLU"]


@pytest.mark.parametrize("attention", [None, pytest.param("eager", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in SAMPLED_ARCHITECTURES))
        for name in ARCHITECTURES
    ],
)
def test_transformers(name, attention, device):
    assert_undisturbed(lambda: train_and_generate(name, device, attention))


def optimizers():
    for name, kind in vars(torch.optim).items():
        if inspect.isclass(kind) and issubclass(kind, torch.optim.Optimizer) and kind is not torch.optim.Optimizer:
            known = inspect.signature(kind).parameters
            # Each of these adds writes of its own.
            extras = {"weight_decay": 0.1, "momentum": 0.9, "amsgrad": True, "centered": True, "maximize": True}
            extras = {key: value for key, value in extras.items() if key in known}
            ways = {"loop": {"foreach": False} if "foreach" in known else {}}
            marks = [pytest.mark.simcuda_lacks("sparse tensors")] * (kind is torch.optim.SparseAdam)
            ways |= {way: {way: True} for way in ("foreach", "fused") if way in known}
            for way, options in ways.items():
                yield pytest.param(kind, options, id=f"{name}-{way}", marks=marks)
                if extras:
                    yield pytest.param(kind, options | extras, id=f"{name}-{way}-extras", marks=marks)


@pytest.mark.parametrize(("kind", "options"), list(optimizers()))
def test_optimizers(kind, options, device):
    if options.get("fused") and kind is torch.optim.Adagrad and device.type != "cpu":
        pytest.skip("fused Adagrad is for the CPU")

    def train():
        if kind is torch.optim.SparseAdam:
            model, batch = nn.Embedding(6, 4, sparse=True), torch.tensor([0, 2, 2, 5])
        else:  # Muon takes only matrices
            model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.ReLU(inplace=True), nn.Linear(8, 4, bias=False))
            batch = torch.randn(4, 4)
        optimizer = kind(model.to(device).parameters(), **options)

        def closure():
            optimizer.zero_grad(set_to_none=False)
            loss = (model(batch.to(device)) - 1).square().mean()
            loss.backward()
            return loss

        losses = [optimizer.step(closure) for _ in range(3)]
        assert losses[0] != losses[-1]
        return losses, list(model.parameters()), [weight.grad for weight in model.parameters()]

    assert_undisturbed(train)


@pytest.mark.simcuda_lacks("nested tensors")
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_the_attention_fast_paths_are_still_taken(device):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).to(device).eval()
    attention = nn.MultiheadAttention(8, 2, batch_first=True).to(device).eval()
    x = torch.randn(2, 4, 8, device=device)
    padding = torch.tensor([[False] * 4, [False, False, True, True]], device=device)

    @torch.no_grad()
    def infer():
        return encoder(x, src_key_padding_mask=padding), attention(x, x, x, key_padding_mask=padding)

    with torch.profiler.profile() as profile, torchsan.watch():
        infer()
    fast = {"aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention"}
    assert fast <= {event.name for event in profile.events() if event.cpu_parent is None}
    assert_undisturbed(infer)


def in_own_process(*words):
    done = subprocess.run([sys.executable, *words], cwd=TESTS, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.exhaustive
def test_transformers_as_the_users_own_code(device):
    """Most silent kinds look only at the user's code. Ownership is settled once in a process."""
    program = f"""if True:
        import json, transformers, torchsan
        from support.architectures import ARCHITECTURES, train_and_generate
        from torchsan.source.ownership import claim
        claim(transformers.__path__[0])
        with torchsan.watch() as report:
            for name in ARCHITECTURES:
                train_and_generate(name, {str(device)!r})
        print(json.dumps(str(report)))
    """
    assert in_own_process("-c", program) == "torchsan: no findings"


@pytest.mark.parametrize(
    "names", [SAMPLED_MODULES, pytest.param([], marks=pytest.mark.exhaustive)], ids=["some", "all"]
)
def test_pytorchs_own_module_samples(names, device):
    if device.type == "cuda":
        names = names[:3]  # the attention layers are slow on the stand-in device
    outcome = in_own_process("-m", "support.module_db", str(device), *names)
    assert not outcome["failures"], "\n".join(outcome["failures"][:5])
    assert sorted(outcome["compared"]) == outcome["modules"]
    assert len(outcome["refused by PyTorch"]) <= 0.01 * sum(outcome["compared"].values())
