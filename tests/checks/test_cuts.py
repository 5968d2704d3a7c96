"""`Cuts` agrees with autograd and with the values themselves, and stops working after a loop's first steps."""

import gc
import random
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchsan
from torchsan.checks.cuts import Cuts, follower, keeper


@pytest.fixture
def losses(monkeypatch):
    """What `Cuts` gave for each backward pass."""
    seen = []
    monkeypatch.setattr(Cuts, "after_backward", lambda self, backward: seen.append(self.loss))
    return seen


@pytest.fixture
def followed(monkeypatch):
    """The name of each call that was followed."""
    names, follow = [], follower.Follower.follow
    monkeypatch.setattr(follower.Follower, "follow", lambda self, call: names.append(call.name) or follow(self, call))
    return names


def without_gradients(x):
    with torch.no_grad():
        return x.sin()


def written_into_zeros(x):
    buffer = torch.zeros(3, dtype=x.dtype)
    buffer[:2].copy_(x[:2])
    return buffer


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


OPERATIONS = [
    lambda a, b: (a * b).sin(),
    lambda a, b: a.cos() + b,
    lambda a, b: a.detach().cos() * b,
    lambda a, b: a.data.sin(),
    lambda a, b: without_gradients(a) * b,
    lambda a, b: a.sin() * b.sum().item(),
    lambda a, b: torch.tensor(a.tolist(), dtype=a.dtype).sin(),
    lambda a, b: torch.from_numpy(a.detach().numpy() * 2),
    lambda a, b: written_into_zeros(a).cos(),
    lambda a, b: Doubled.apply(a),
    lambda a, b: a.type_as(b).sin() + torch.ones_like(b),
    lambda a, b: torch.broadcast_tensors(a, b)[0].sin(),
    lambda a, b: checkpoint(torch.sin, a, use_reentrant=False),
]


def random_terms(seed, leaves):
    chance, values = random.Random(seed), list(leaves)
    for _ in range(8):
        values.append(chance.choice(OPERATIONS)(chance.choice(values), chance.choice(values)))
    return [each.square().sum() for each in (leaves[0], *values[-2:])]


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(at, marks=pytest.mark.exhaustive) for at in range(8, 120))])
def test_a_term_reaches_what_autograd_says_and_its_cuts_explain_all_else_that_it_depends_on(seed, losses):
    leaves = [torch.rand(3, dtype=torch.float64, requires_grad=True) for _ in range(4)]
    with torchsan.watch() as report:
        first, second, third = random_terms(seed, leaves)
        (first + 0.5 * second - third / 3).backward()
    assert report.faults == []

    for at, (term, value) in enumerate(zip(losses[0].terms, random_terms(seed, leaves), strict=True)):
        gradients = torch.autograd.grad(value, leaves, allow_unused=True, retain_graph=True) if value.grad_fn else ()
        reached = {number for number, each in enumerate(gradients) if each is not None}
        moved = ([each + 0.1 * (each is leaf) for each in leaves] for leaf in leaves)
        feeding = {number for number, each in enumerate(moved) if random_terms(seed, each)[at] != value}
        behind_cuts = {number for cut in term.cuts for number, leaf in enumerate(leaves) if leaf in cut.leaves}
        assert {number for number, leaf in enumerate(leaves) if leaf in term.leaves} == reached
        assert reached | behind_cuts == feeding


def test_a_reentrant_checkpoint_reaches_the_weights_inside(losses):
    layer, x = nn.Linear(2, 2), torch.ones(2, requires_grad=True)
    with torchsan.watch():
        checkpoint(layer, x, use_reentrant=True).sum().backward()
    ((term,),) = {loss.terms for loss in losses}
    assert ({*map(id, term.leaves)}, term.cuts) == ({id(x), id(layer.weight), id(layer.bias)}, ())


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        output = model(torch.ones(2))
        (output - output.detach().flip(0)).square().sum().backward()
        optimizer.step()


def test_no_call_is_followed_after_the_first_steps_until_another_loop_begins(followed, losses):
    model, counts = nn.Linear(2, 2), []
    with torchsan.watch():
        for is_new in True, False, True:
            if is_new:
                optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            followed.clear()
            train(model, optimizer, 12)
            counts.append(followed.count("backward") + followed.count("linear"))
    assert counts[1] == 0 < counts[0] == counts[2]
    first_steps = [True] * keeper.PASSES + [False] * (12 - keeper.PASSES)
    assert [loss is not None for loss in losses] == [*first_steps, *[False] * 12, *first_steps]


def test_a_rare_backward_call_is_waited_for_only_so_long(followed):
    weight = torch.ones(2, requires_grad=True)
    with torchsan.watch():
        weight.cos().sum().backward()
        for _ in range(40):
            weight.exp().sum().backward()
    assert followed.count("exp") <= keeper.LONGEST_GAP + 1


def test_an_optimizer_for_each_batch_does_not_keep_it_studying(followed):
    model = nn.Linear(2, 2)
    with torchsan.watch():
        for _ in range(30):
            train(model, torch.optim.SGD(model.parameters(), lr=0.01), 1)
    assert followed.count("linear") <= 2 * keeper.PASSES


def test_a_program_without_backward_is_followed_only_so_far(followed, monkeypatch):
    monkeypatch.setattr(keeper, "MOST_CALLS", 50)
    model, state = nn.Linear(2, 2), torch.ones(2)
    with torchsan.watch(), torch.no_grad():
        for _ in range(200):
            state = model(state).tanh()
    assert len(followed) == 50


def test_it_keeps_no_tensor_and_no_module_alive(losses):
    with torchsan.watch():
        model = nn.Linear(2, 2)
        output = model(torch.ones(2))
        target = output.detach().exp()
        (output * target).sum().backward()
        references = [weakref.ref(each) for each in (model, model.weight, output, target)]
        assert len(list(losses[0].leaves)) == 2
        del model, output, target
        gc.collect()
        assert [each() for each in references] == [None] * 4
    assert list(losses[0].leaves) == []
