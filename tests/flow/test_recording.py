"""The flows of training loops, as `report.flow` gives them."""

import copy
import gc
import json
import pickle
import runpy
import weakref
from pathlib import Path

import pytest
import torch
from support.flows import fates, flow_of, reaches, statuses
from torch import nn

import torchsan
from torchsan.checks.flow_recording.fates import Fates
from torchsan.checks.flow_recording.inventory import Inventory
from torchsan.findings.formats import render
from torchsan.flow.log import MOST_ENTRIES
from torchsan.source.lines import lines_at

TWO = """
a, b = nn.Linear(2, 2), nn.Linear(2, 1)
opt_a, opt_b = SGD(a.parameters(), lr=0.1), SGD(b.parameters(), lr=0.1)
"""
ONE = """
net = nn.Linear(2, 1)
opt = SGD(net.parameters(), lr=0.1)
"""


def line_at(location):
    return lines_at(location)[location.line - 1].strip()


def test_the_example():
    with torchsan.watch() as report:
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gan.py"))
    flow = report.flow
    assert statuses(flow) == {"generator": "trained", "discriminator": "trained", "features": "frozen"}
    assert fates(flow) == [{"discriminator": "stepped"}, {"generator": "stepped", "discriminator": "cleared"}]
    adversarial, perceptual = flow.backwards[1].terms
    assert (set(adversarial.reaches), perceptual.reaches) == ({"generator", "discriminator"}, ())
    (cut,) = perceptual.cuts
    assert (cut.operation, cut.modules) == ("no_grad", ("generator",))
    assert line_at(cut.location).startswith("with torch.no_grad():")
    assert line_at(flow.backwards[1].gradient_of("discriminator").cleared_at) == "opt_d.zero_grad()"
    assert flow.backwards[1].gradient_of("generator").optimizers == ("opt_g",)
    assert "! the term `perceptual = mse_loss(seen, wanted)`" in str(flow)


def test_terms_are_quoted_with_their_signs_and_factors():
    flow = flow_of(f"""{TWO}
scale = torch.ones(1, requires_grad=True)
opt = SGD([scale], lr=0.1)
h = a(x)
fit = b(h).square(
).mean()
(fit + 0.1 * h.abs().sum() + -(scale * h.detach().mean()).mean()).backward()
""")
    assert reaches(flow.backwards[0]) == {
        "fit = b(h).square().mean()": {"a", "b"},
        "0.1 * h.abs().sum()": {"a"},
        "-(scale * h.detach().mean()).mean()": {"scale"},
    }


def test_terms_from_one_helper_are_told_apart_by_its_callers():
    flow = flow_of(f"""{TWO}
def judge(sample):
    return b(sample).sigmoid().mean()
def penalty():
    return b.weight.square().sum()
real = judge(x)
fake = judge(a(x))
(fake - real + penalty()).backward()
""")
    assert {text: "a" in reached for text, reached in reaches(flow.backwards[0]).items()} == {
        "fake = judge(a(x))": True,
        "real = judge(x)": False,
        "b.weight.square().sum()": False,
    }


def test_a_line_in_a_loop_is_one_term():
    flow = flow_of(f"""{TWO}
loss = a(x).sum()
for _ in range(150):
    loss += b(x).mean()
loss.backward()
""")
    assert reaches(flow.backwards[0]) == {"loss = a(x).sum()": {"a"}, "loss += b(x).mean()": {"b"}}


def test_two_optimizers_of_one_name_stay_two():
    flow = flow_of(f"""{TWO}
for net in a, b:
    opt = SGD(net.parameters(), lr=0.1)
    net(x).sum().backward()
    opt.step()
""")
    assert [call.gradients[0].optimizers for call in flow.backwards] == [("opt",), ("opt #2",)]


@pytest.mark.parametrize("batches", [4, 20])
def test_accumulation(batches):
    flow = flow_of(f"""{ONE}
for step in range({batches * 3}):
    (net(x).sum() / {batches}).backward()
    if (step + 1) % {batches} == 0:
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        opt.step()
        opt.zero_grad(set_to_none=False)
""")
    ((gradient,),) = (call.gradients for call in flow.backwards)
    assert (gradient.fate, gradient.cleared) == ("stepped", 0)


def test_accumulation_that_clears_each_batch():
    flow = flow_of(f"""{ONE}
for step in range(8):
    net.zero_grad()
    net(x).sum().backward()
    if step % 4 == 3:
        opt.step()
""")
    (gradient,) = flow.backwards[0].gradients
    assert (gradient.used, gradient.cleared, line_at(gradient.cleared_at)) == (2, 6, "net.zero_grad()")
    assert "trains in part" in str(flow)


def test_a_delayed_actor():
    flow = flow_of(f"""{TWO}
for step in range(1, 30):
    opt_b.zero_grad()
    b(x).square().mean().backward()
    opt_b.step()
    if step % 3 == 0:
        opt_a.zero_grad()
        (-b(a(x)).mean()).backward()
        opt_a.step()
""")
    assert fates(flow) == [{"b": "stepped"}, {"a": "stepped", "b": "cleared"}]


def test_a_call_that_comes_too_late_to_be_split_says_so():
    flow = flow_of(f"""{TWO}
for step in range(61):
    opt_b.zero_grad()
    b(x).sum().backward()
    opt_b.step()
    if step == 50:
        (a(x).sum() + a(x).mean()).backward()
        opt_a.step()
""")
    assert fates(flow) == [{"b": "stepped"}, {"a": "stepped"}]
    assert any("terms and cuts of backward 2" in gap for gap in flow.uncovered)


@pytest.mark.parametrize(("steps", "fate"), [(2, "skipped"), (5, "stepped")])
def test_a_step_that_a_scaler_skips_is_no_cleared_gradient(steps, fate):
    flow = flow_of(f"""{ONE}
scaler = torch.amp.GradScaler("cpu")
for step in range({steps}):
    opt.zero_grad()
    fit = net(x * (torch.inf if step < 2 else 1)).sum()
    decay = net.weight.square().sum() + net.bias.sum()
    scaler.scale(fit + decay).backward()
    scaler.step(opt)
    scaler.update()
""")
    assert {(each.fate, each.cleared) for each in flow.backwards[0].gradients} == {(fate, 0)}
    assert len(flow.backwards[0].terms) == 3


@pytest.mark.parametrize(
    "calls",
    [
        "update(a(x).sum(), opt_a); update(b(x).sum(), opt_b)",
        "for net, opt in (a, opt_a), (b, opt_b): update(net(x).sum(), opt)",
    ],
)
def test_a_helper_has_an_entry_for_each_loss(calls):
    flow = flow_of(f"""{TWO}
def update(loss, optimizer):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
for _ in range(3):
    {calls}
""")
    assert fates(flow) == [{"a": "stepped"}, {"b": "stepped"}]
    assert [(call.count, call.gradients[0].optimizers) for call in flow.backwards] == [(3, ("opt_a",)), (3, ("opt_b",))]


def test_one_loss_is_one_entry_from_any_caller_and_with_a_rare_term():
    flow = flow_of(f"""{ONE}
def train(step):
    loss = net(x).sum()
    if step == 2:
        loss = loss + net(x).square().sum()
    opt.zero_grad(); loss.backward(); opt.step()
train(0)
for step in range(1, 4):
    train(step)
""")
    assert [(call.count, [term.count for term in call.terms]) for call in flow.backwards] == [(4, [4, 1])]


def test_frozen_unreached_and_never_stepped():
    flow = flow_of("""
model = nn.ModuleDict({name: nn.Linear(2, 2) for name in ("frozen", "used", "spare", "forgotten", "idle")})
model.frozen.requires_grad_(False)
opt = SGD([*model.used.parameters(), *model.spare.parameters()], lr=0.1)
other = SGD(model.idle.parameters(), lr=0.1)
for _ in range(3):
    model.zero_grad()
    model.idle(model.forgotten(model.used(model.frozen(x)))).sum().backward()
    opt.step()
""")
    assert statuses(flow) == {
        "model.frozen": "frozen",
        "model.used": "trained",
        "model.spare": "unreached",
        "model.forgotten": "never-stepped",
        "model.idle": "never-stepped",
    }
    assert {each.name: each.steps for each in flow.optimizers} == {"opt": 3, "other": 0}


UPDATES = {
    "by-hand": """
    net(x).sum().backward()
    with torch.no_grad():
        for p in net.parameters():
            p -= 0.1 * p.grad
            p.grad.zero_()""",
    "by-hand, from autograd.grad": """
    for p, g in zip(net.parameters(), torch.autograd.grad(net(x).sum(), list(net.parameters()))):
        p.data.sub_(0.1 * g)""",
    "unused, though another line writes the weights": """
    net(x).sum().backward()
    for p in net.parameters():
        p.data.mul_(0.9)""",
    "returned": """
    torch.autograd.grad(net(x).sum(), list(net.parameters()))""",
    "read": """
    net(x).sum().backward()
    importance = [p.grad.square() for p in net.parameters()]
    net.zero_grad()""",
    "stepped, after an assignment": """
    opt = SGD(net.parameters(), lr=0.1)
    for p, g in zip(net.parameters(), torch.autograd.grad(net(x).sum(), list(net.parameters()))):
        p.grad = g
    opt.step()""",
    "stepped, in a closure": """
    opt = torch.optim.LBFGS(net.parameters(), max_iter=3)
    def closure():
        opt.zero_grad()
        loss = (net(x) - 1).pow(4).sum()
        loss.backward()
        return loss
    opt.step(closure)""",
    "stepped, in a hook": """
    opts = {p: SGD([p], lr=0.1) for p in net.parameters()}
    hooks = [p.register_post_accumulate_grad_hook(lambda p: opts[p].step() or opts[p].zero_grad()) for p in opts]
    net(x).sum().backward()
    for hook in hooks:
        hook.remove()""",
}


@pytest.mark.parametrize("case", UPDATES)
def test_other_ways_to_update(case):
    flow = flow_of(f"net = nn.Linear(2, 1)\nfor _ in range(2):{UPDATES[case]}")
    assert fates(flow) == [{"net": case.partition(",")[0]}]
    assert flow.backwards[0].gradients[0].cleared == 0


def test_inputs_leave_a_module_out():
    flow = flow_of(f"{TWO}\nb(a(x)).sum().backward(inputs=list(a.parameters()))\nopt_a.step()")
    assert fates(flow) == [{"a": "stepped", "b": "excluded"}]
    assert statuses(flow) == {"a": "trained", "b": "unreached"}


def test_the_input_of_a_gradient_penalty_is_no_module_but_a_lasting_tensor_is():
    flow = flow_of(f"""{ONE}
offset = torch.zeros(1, requires_grad=True)
for _ in range(3):
    mixed = torch.randn(4, 2, requires_grad=True)
    (slope,) = torch.autograd.grad(net(mixed).tanh().sum(), mixed, create_graph=True)
    opt.zero_grad()
    (slope.square().sum() + offset.exp().sum()).backward()
    opt.step()
""")
    assert fates(flow) == [{"net": "stepped", "offset": "unused"}]


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_checkpointing(use_reentrant):
    flow = flow_of(f"""{TWO}
from torch.utils.checkpoint import checkpoint
h = a(x)
(checkpoint(b, h, use_reentrant={use_reentrant}).sum() + h.mean()).backward()
opt_a.step(); opt_b.step()
""")
    assert list(reaches(flow.backwards[0]).values()) == [{"a", "b"}, {"a"}]
    assert fates(flow) == [{"a": "stepped", "b": "stepped"}]


def test_a_backward_that_raises():
    (call,) = flow_of(f"{ONE}\nnet(x).detach().sum().backward()").backwards
    assert "does not require grad" in call.error
    assert [(cut.operation, cut.modules) for cut in call.terms[0].cuts] == [("detach", ("net",))]


def test_a_model_that_is_built_anew_is_shown_once():
    flow = flow_of("""
def fold():
    net = nn.Linear(2, 1)
    opt = SGD(net.parameters(), lr=0.1)
    net(x).sum().backward()
    opt.step()
for _ in range(3):
    fold()
""")
    assert (statuses(flow), [call.count for call in flow.backwards]) == ({"net": "trained"}, [3])


def test_no_backward():
    flow = flow_of(f"{ONE}\nnet(x)")
    assert flow.backwards == ()
    assert "no backward call was seen" in str(flow)


def test_the_number_of_entries_is_bounded():
    flow = flow_of(ONE + "net(x).sum().backward()\n" * (MOST_ENTRIES + 2))
    assert len(flow.backwards) == MOST_ENTRIES
    assert any(gap.startswith("2 backward calls with other losses") for gap in flow.uncovered)


def train(net, steps):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        net(torch.ones(2)).sum().backward()
        optimizer.step()


def test_later_steps_cost_no_work(monkeypatch):
    calls = []
    for owner, name in (Fates, "settle"), (Fates, "note_step"), (Fates, "arrive"), (Inventory, "number_of"):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, _original=original, **k: calls.append(1) or _original(*a, **k))

    def work(steps):
        calls.clear()
        with torchsan.watch() as report:
            train(nn.Linear(2, 1), steps)
        assert f"{steps - report.flow.backwards[0].count} backward calls after the first steps" in str(report.flow)
        return len(calls)

    assert 0 < work(20) == work(80)


def test_it_keeps_nothing_alive_and_outlives_the_model():
    gc.disable()
    try:
        with torchsan.watch() as report:
            net = nn.Linear(2, 1)
            train(net, 2)
            references = [weakref.ref(each) for each in (net, net.weight, net.weight.grad)]
            del net
            assert [each() for each in references] == [None] * 3
    finally:
        gc.enable()
    assert statuses(report.flow) == {"net": "trained"}


def test_the_report_pickles_and_its_json_is_as_before():
    with torchsan.watch() as report:
        train(nn.Linear(2, 1), 2)
    assert report.flow.backwards
    assert pickle.loads(pickle.dumps(report)).flow == copy.deepcopy(report).flow == report.flow
    assert json.loads(render(report, "json")).keys() == {"version", "findings", "hints", "faults", "problems"}
