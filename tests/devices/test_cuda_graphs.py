"""A real CUDA graph can be captured inside a block, and replays what plain PyTorch would have captured."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from support.device_steps import BLOCKS, UNUSUAL
from support.sameness import assert_undisturbed
from torch import nn

import torchsan

pytestmark = [pytest.mark.cuda, pytest.mark.simcuda_lacks("the replay of graphs")]


def captured(step, warm_up=3):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(warm_up):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step()
    return graph


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(16, 4)).cuda()


@pytest.mark.parametrize("warm_up", [1, 3, 7])
@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("make", UNUSUAL.values(), ids=UNUSUAL)
def test_no_check_aborts_a_capture(make, block, warm_up):
    with block() as report:
        captured(make(), warm_up).replay()
        torch.cuda.synchronize()
    assert report is None or (report.findings, report.faults) == ([], [])


def test_a_whole_training_step_is_replayed():
    def train():
        model, x, y = mlp(), torch.randn(4, 8, device="cuda"), torch.randn(4, 4, device="cuda")
        optimizer = torch.optim.Adam(model.parameters(), capturable=True)

        def step():
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
            optimizer.step()

        graph = captured(step)
        for _ in range(5):
            x.normal_()
            graph.replay()
        return list(model.parameters())

    assert_undisturbed(train)


def graphed(model):
    return torch.cuda.make_graphed_callables(model, (torch.randn(4, 8, device="cuda"),))


def compiled(model):
    torch.compiler.reset()
    return torch.compile(model, mode="reduce-overhead")


@pytest.mark.parametrize("wrap", [graphed, pytest.param(compiled, marks=pytest.mark.exhaustive)])
def test_a_model_that_pytorch_captures_trains_as_it_does_unwatched(wrap):
    def train():
        model = mlp().eval()
        optimizer, forward = torch.optim.SGD(model.parameters(), 0.1), wrap(model)
        for _ in range(6):
            optimizer.zero_grad()
            forward(torch.randn(4, 8, device="cuda")).square().mean().backward()
            optimizer.step()
        return list(model.parameters())

    assert_undisturbed(train)


WRITES = {
    "all": lambda y, rows: y.detach().zero_(),
    "a slice": lambda y, rows: y.data[:4].zero_(),
    "by index": lambda y, rows: y.data.index_fill_(0, rows, 0),
    "by mask": lambda y, rows: y.data.masked_fill_(y > 1, 0),
}


@pytest.mark.parametrize("replays_inside", [True, False])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_each_replay_of_a_protected_write_gives_the_gradient_of_its_own_input(write, replays_inside):
    w, rows = torch.zeros(4096, device="cuda", requires_grad=True), torch.arange(3, device="cuda")
    gradient = torch.zeros_like(w)

    def step():
        y = w.exp()
        loss = y.sum()
        write(y, rows)
        gradient.copy_(torch.autograd.grad(loss, w)[0])

    with contextlib.ExitStack() as block:
        block.enter_context(torchsan.protect())
        graph = captured(step)
        if not replays_inside:
            block.close()
        for _ in range(3):
            w.detach().normal_()
            rows.add_(100)
            graph.replay()
            assert torch.equal(gradient, w.exp())
