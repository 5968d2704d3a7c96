"""mixed-gradient and orphaned-parameter study the first steps of each loop, and then rest."""

import gc
import re
import sys
import weakref

import torch
from torch import nn

import torchsan

OWN_FILES = re.compile(r"mixed_gradient|orphaned_parameter|contributions|gradients\.py|first_steps|leaf_order")


class Players:
    """A GAN with a fixed network behind the generator, so that both kinds have something to look at."""

    def __init__(self, depth):
        self.generator, self.fixed, self.critic = (
            nn.Sequential(*(nn.Linear(2, 2) for _ in range(depth))) for _ in range(3)
        )
        self.optimizers = [torch.optim.SGD(each.parameters(), lr=0.01) for each in (self.generator, self.critic)]
        self.log = torch.zeros(depth)

    def train(self, steps):
        for noise, real in torch.randn(steps, 2, 2):
            fake = self.fixed(self.generator(noise))
            losses = self.critic(fake).sum(), (self.critic(real) - self.critic(fake.detach())).sum()
            for optimizer, loss in zip(self.optimizers, losses, strict=True):
                optimizer.zero_grad(set_to_none=False)
                loss.backward()
                optimizer.step()
            for at, layer in enumerate(self.critic):
                self.log[at] = layer.weight.grad.norm()


def calls_in_own_files(action):
    calls = []

    def count(frame, event, _):
        if event == "call" and "torchsan" in (path := frame.f_code.co_filename) and "tests" not in path:
            calls.extend(OWN_FILES.findall(path))

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return len(calls)


def work_of_an_early_and_a_late_step(depth):
    with torchsan.watch() as report:
        players = Players(depth)
        counts = [calls_in_own_files(lambda: players.train(1)) for _ in range(9)]
    assert ([each.kind for each in report.findings_and_hints], report.faults) == (["orphaned-parameter"], [])
    return counts[1], counts[-1]


def test_a_late_step_costs_a_few_calls_whatever_the_size_of_the_model():
    (early, late), (early_of_large, late_of_large) = map(work_of_an_early_and_a_late_step, (1, 6))
    assert late == late_of_large < 70 < early < early_of_large


def train(model, optimizer, steps, clears=True):
    for x in torch.randn(steps, 2):
        if clears:
            optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()


def test_a_later_loop_is_studied_anew():
    with torchsan.watch() as report:
        body, head, loaded = (nn.Linear(2, 2) for _ in range(3))
        train(body, torch.optim.SGD(body.parameters()), 30)
        loaded.load_state_dict(body.state_dict())
        train(nn.Sequential(body, loaded, head), torch.optim.SGD(body.parameters()), 4, clears=False)
    assert [each.kind for each in report.findings] == ["mixed-gradient"]
    assert [each.label.rpartition(" ")[2] for each in report.hints] == ["`head`"]


def test_suspects_are_not_kept_alive_and_are_reported_after_their_death():
    with torchsan.watch() as report:
        players = Players(1)
        players.train(3)
        gc.collect()
        references = [weakref.ref(each) for each in (players.fixed[0].weight, players.fixed, *players.optimizers)]
        del players
        assert [each() for each in references] == [None] * 4
    assert [each.kind for each in report.hints] == ["orphaned-parameter"]
