"""Parameters and optimizers are called what the program calls them."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from torchsan.checks.base import Reporter
from torchsan.checks.parameter_names import ParameterNames
from torchsan.findings.report import Report


@pytest.fixture
def names():
    return ParameterNames(Reporter(Report()))


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))
        self.head = nn.Linear(2, 1)
        self.spare = [nn.Linear(1, 1)]


def test_the_names_are_those_of_the_state_dict_under_the_variable(names):
    critic = Critic()
    assert names.of(critic.parameters()) == [f"critic.{name}" for name, _ in critic.named_parameters()]
    assert names.of([critic.spare[0].bias]) == ["critic.spare[0].bias"]


def test_a_callers_name_goes_before_a_helpers_and_a_modules_before_a_loops(names):
    def descend(optimizer, network):
        p = next(network.parameters())
        return names.of_optimizer(optimizer), names.of([p])

    agent = SimpleNamespace(critic=Critic())
    agent.critic_opt = torch.optim.SGD(agent.critic.parameters())
    assert descend(agent.critic_opt, agent.critic) == ("agent.critic_opt", ["agent.critic.body.0.weight"])


def test_a_loops_variable_names_only_what_nothing_else_does(names):
    critics = [Critic(), Critic()]
    optimizers = [torch.optim.SGD(each.parameters()) for each in critics]
    for at, (critic, optimizer) in enumerate(zip(critics, optimizers, strict=True)):
        assert names.of_optimizer(optimizer) == f"optimizers[{at}]"
        assert names.summary(critic.parameters()) == f"critics[{at}]"
    for only in [Critic()]:
        assert names.summary(only.parameters()) == "only"


def test_a_summary_names_whole_modules_and_is_short(names):
    critic, scale = Critic(), torch.ones(1, requires_grad=True)
    assert names.summary(critic.parameters()) == "critic"
    assert names.summary([*critic.head.parameters(), scale]) == "critic.head and scale"
    assert names.summary([critic.head.bias, *critic.body[2].parameters()]) == "critic.head.bias and critic.body.2"
    weights = [critic.body[0].weight, critic.body[2].weight, critic.head.weight, scale]
    assert names.summary(weights) == "critic.body.0.weight, critic.body.2.weight and 2 more parameters"


def test_what_only_an_optimizer_holds_is_called_by_its_shape(names):
    optimizer = torch.optim.SGD([torch.ones(2, 3, requires_grad=True)])
    assert names.of(optimizer.param_groups[0]["params"]) == ["float32[2, 3]"]


def test_a_name_outlives_its_function_and_keeps_nothing_alive(names):
    def train():
        critic = Critic()
        names.of([critic.head.bias])
        return weakref.ref(critic.head.bias), [critic.head.weight]

    gc.disable()
    try:
        bias, kept = train()
        assert bias() is None
    finally:
        gc.enable()
    assert names.of(kept) == ["critic.head.weight"]
