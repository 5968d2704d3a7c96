"""What a finding of stale-weights names, and how often it counts."""

import linecache
from contextlib import nullcontext, suppress

import pytest
import torch
from torch import nn

import torchsan
from torchsan.kinds.stale_weights import forward_calls

shows_saves = pytest.mark.skipif(
    not hasattr(torch._C._autograd.SavedTensor, "data"), reason="this PyTorch hides the saves of a graph"
)


def findings_of(program, protect=False):
    with torchsan.watch() as report, torchsan.protect() if protect else nullcontext(), suppress(RuntimeError):
        program()
    torch.ones((), requires_grad=True).exp().backward()  # PyTorch keeps a failed backward's graph until the next
    assert not report.faults
    return [each for each in report.findings if each.kind == "stale-weights"]


def text_at(location):
    return linecache.getline(location.path, location.line)[location.column - 1 : location.end_column - 1]


def places(finding):
    return {each.role: text_at(each.location) for each in finding.related}


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(2, 2), nn.Linear(2, 1)

    def forward(self, x):
        return self.head(self.body(x))

    def first_head(self, x):
        return self.head(self.body(x))


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def actor_and_critic(score=Critic.__call__, rounds=1, warm_up=0, warm_up_actor=False):
    actor, critic, x = nn.Sequential(nn.Linear(2, 2)), Critic(), torch.ones(2)
    actor_opt, critic_opt = torch.optim.SGD(actor.parameters()), torch.optim.SGD(critic.parameters())
    for at in range(warm_up + rounds):
        critic_loss = score(critic, x).sum()
        if at < warm_up:
            descend(critic_opt, critic_loss)
            if not warm_up_actor:
                continue
        actor_loss = score(critic, actor(x)).sum()
        if at >= warm_up:
            descend(critic_opt, critic_loss + 0)
        descend(actor_opt, actor_loss)


@pytest.mark.parametrize("score", [Critic.__call__, Critic.first_head])
def test_it_names_the_weights_the_optimizer_and_the_calls(score):
    (finding,) = findings_of(lambda: actor_and_critic(score))
    assert finding.label.startswith("critic_opt updates critic.head.weight")
    assert places(finding) == {
        "saved": "self.head(self.body(x))",
        "forward": "score(critic, actor(x))",
        "written": "descend(critic_opt, critic_loss + 0)",
        "needed": "loss.backward()",
    }
    recompute, simultaneous = finding.help
    assert "`score(critic, actor(x))`" in recompute and "`descend(critic_opt, critic_loss + 0)`" in recompute
    assert "`inputs=`" in simultaneous and simultaneous.endswith("the gradients of critic")


def test_the_forward_call_is_named_in_a_later_phase_but_not_recorded_for_ever():
    steps = forward_calls.MOST_BACKWARDS + 4
    (finding,) = findings_of(lambda: actor_and_critic(warm_up=steps))
    assert places(finding)["forward"] == "score(critic, actor(x))"
    (finding,) = findings_of(lambda: actor_and_critic(warm_up=steps, warm_up_actor=True))
    assert "forward" not in places(finding)


def test_one_step_counts_once_however_many_weights_it_changes():
    def by_hand():
        critic = Critic()
        loss = critic(torch.ones(2, requires_grad=True)).sum()
        loss.backward(retain_graph=True)
        with torch.no_grad():
            for weight in critic.parameters():
                weight -= weight.grad
        loss.backward()

    assert [each.count for each in findings_of(lambda: actor_and_critic(rounds=3), protect=True)] == [3]
    assert [each.count for each in findings_of(by_hand, protect=True)] == [1]


def two_critics(leaves_first_out=False):
    first, second, x, y = Critic(), Critic(), torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    first_opt, second_opt = torch.optim.SGD(first.parameters()), torch.optim.SGD(second.parameters())
    loss = first(x).sum() + second(y).sum()
    (first(x) + second(y)).sum().backward()
    first_opt.step()
    second_opt.step()
    loss.backward(inputs=[y] if leaves_first_out else [x, y])


@shows_saves
@pytest.mark.parametrize("protect", [False, True])
def test_each_stale_step_is_reported(protect):
    found = {text_at(each.location): set(each.facts["weights"]) for each in findings_of(two_critics, protect)}
    assert found == {
        f"{name}_opt.step()": {f"{name}.head.weight", f"{name}.body.weight"} for name in ("first", "second")
    }


def test_a_step_that_only_spoils_what_backward_leaves_out_is_not():
    assert [text_at(each.location) for each in findings_of(lambda: two_critics(True))] == ["second_opt.step()"]


def test_a_carried_state_gets_the_advice_to_detach_and_two_losses_never_do():
    def carried():
        cell, state = nn.RNNCell(2, 2), torch.zeros(1, 2)
        optimizer = torch.optim.SGD(cell.parameters())
        for _ in range(3):
            state = cell(torch.ones(1, 2), state)
            state.sum().backward(retain_graph=True)
            optimizer.step()

    def in_a_loop():
        actor, critic = nn.Linear(2, 2), Critic()
        score = critic(actor(torch.ones(2))).sum()
        for module, loss in (critic, score), (actor, -score):
            loss.backward(retain_graph=True)
            torch.optim.SGD(module.parameters()).step()

    assert "`.detach()`" in findings_of(carried)[0].help[0]
    assert "detach" not in " ".join(findings_of(in_a_loop)[0].help)
