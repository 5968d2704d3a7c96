import contextlib

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import torchsan

BACKENDS = ["aot_eager", pytest.param("inductor", marks=[pytest.mark.exhaustive, pytest.mark.simcuda_lacks("Triton")])]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Runs:
    """A backend that counts how often compiled code runs."""

    def __init__(self, backend):
        self.compiler, self.count = CompileCounterWithBackend(backend), 0

    def __call__(self, graph, inputs):
        compiled = self.compiler(graph, inputs)

        def run(*args):
            self.count += 1
            return compiled(*args)

        return run


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("context", [torchsan.watch, torchsan.protect])
@pytest.mark.parametrize("compiled_before", [True, False])
def test_compiled_code_stays_compiled(backend, context, compiled_before, device):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True, device=device)
    model, runs = nn.Sequential(layer, nn.ReLU(inplace=True), nn.BatchNorm1d(3, device=device)), Runs(backend)
    compiled, x = torch.compile(model, backend=runs, fullgraph=True), torch.randn(2, 3, 8, device=device)

    def gradients():
        return torch.autograd.grad(compiled(x).sin().sum(), list(model.parameters()))

    if compiled_before:
        gradients()
    with context() as report:
        inside = [gradients() for _ in range(3)]
    after = gradients()
    assert runs.count == 4 + compiled_before
    assert runs.compiler.frame_count <= 2  # once for inside the block, once for outside
    torch.testing.assert_close(inside[-1], after, rtol=0, atol=0)
    assert report is None or not (report.findings or report.faults)


def test_graph_breaks_cond_and_func_inside_compiled_code():
    def function(x):
        y = x.sin()
        y.data.mul_(2)
        torch._dynamo.graph_break()
        y = torch.cond(y.sum() > 0, torch.cos, torch.tanh, (y,))
        return y * torch.func.grad(lambda t: t.sin().sum())(x.detach())

    def outcome(context):
        torch.compiler.reset()
        runs, x = Runs("aot_eager"), torch.ones(3, requires_grad=True)
        with context:
            torch.compile(function, backend=runs)(x).sum().backward()
        return x.grad.tolist(), runs.count

    assert outcome(torchsan.watch()) == outcome(torchsan.protect()) == outcome(contextlib.nullcontext())


def test_a_compiled_optimizer_step():
    def train(context):
        torch.compiler.reset()
        torch.manual_seed(0)
        model, runs = nn.Linear(3, 1), Runs("aot_eager")
        step = torch.compile(torch.optim.Adam(model.parameters()).step, backend=runs)
        with context:
            for _ in range(2):
                model(torch.ones(3)).backward()
                step()
        return model.weight.tolist(), runs.count

    assert train(torchsan.watch()) == train(torchsan.protect()) == train(contextlib.nullcontext())


def rescale(y):
    y[1:].mul_(3)
    return y.sum()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("alias", [torch.Tensor.detach, lambda y: y.data], ids=["detach", "data"])
def test_a_write_inside_compiled_code(backend, alias, device):
    compiled = torch.compile(rescale, backend=backend, fullgraph=True)
    w = torch.zeros(4, device=device, requires_grad=True)
    with torchsan.protect():
        y = w.exp()
        compiled(alias(y))
        y.sum().backward()
    assert w.grad.tolist() == [1, 1, 1, 1]

    with torchsan.watch() as report, contextlib.suppress(RuntimeError):
        y = w.exp()
        compiled(alias(y))
        y.sum().backward()
    (finding,) = report.findings
    assert "compiled(alias(y))" in str(report)
    assert any("inside compiled code" in note and "TORCHDYNAMO_DISABLE=1" in note for note in finding.notes)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_write_to_what_compiled_code_saved(backend, device):
    compiled = torch.compile(lambda w, x: (w * x.t()).sum(), backend=backend, fullgraph=True)
    w = torch.ones(30, 20, device=device, requires_grad=True)
    x = torch.rand(20, 60, device=device)[:, ::2]
    expected = x.t().clone()
    with torchsan.protect():
        loss = compiled(w, x)
        x.zero_()
    loss.backward()
    assert torch.equal(w.grad, expected)


@pytest.mark.parametrize("is_decorator", [True, False])
def test_protect_inside_a_compiled_function(is_decorator):
    def spoil(w, x):
        y = (w * x).exp()
        torch._dynamo.graph_break()
        y[1:] += 1
        x.data.add_(1)
        return y.sum()

    def in_block(w, x):
        with torchsan.protect():
            return spoil(w, x)

    w = torch.zeros(3, requires_grad=True)
    compiled = torch.compile(torchsan.protect()(spoil) if is_decorator else in_block, backend="aot_eager")
    for _ in range(2):
        assert torch.autograd.grad(compiled(w, torch.ones(3)), w)[0].tolist() == [1, 1, 1]


def test_a_save_and_its_write_in_one_graph_are_refused_and_explained():
    compiled = torch.compile(lambda w: w.exp().add_(1).sum(), backend="aot_eager")
    with pytest.raises(RuntimeError, match="inplace"), torchsan.watch() as report, torchsan.protect():
        compiled(torch.zeros(3, requires_grad=True)).backward()
    (finding,) = report.findings
    assert finding.kind == "saved-overwritten"
    assert "TORCHDYNAMO_DISABLE=1" in finding.notes[0]
