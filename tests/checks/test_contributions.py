"""Each gradient is known to hold exactly the backward calls that PyTorch has added to it."""

import contextlib
import gc
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from torchsan.checks import contributions as module
from torchsan.checks.base import Check, Reporter
from torchsan.checks.contributions import Contributions
from torchsan.checks.first_steps import FIRST_STEPS
from torchsan.checks.session import Session
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings


class Log(Check):
    """Lists what `Contributions` says of each backward call and each step."""

    def __init__(self, reporter, contributions):
        super().__init__(reporter)
        self.contributions, self.calls, self.steps = contributions, [], []

    def before_backward(self, backward):
        if backward.is_outermost:
            self.calls.append(self.contributions.call_of(backward))

    def after_step(self, step):
        studied = self.contributions.of_step(step)
        self.steps.append(studied and {self.calls.index(call): len(some) for call, some in studied.used.items()})

    def held_by(self, leaf):
        return [self.calls.index(call) for call in self.contributions.calls_in(leaf)]


@contextlib.contextmanager
def logged(*, everything=False):
    report = Report(Settings(select=frozenset({"index-type"})))
    session, contributions = Session(report), Contributions(Reporter(report))
    contributions.studies_everything = everything
    log = Log(contributions.reporter, contributions)
    with contextlib.ExitStack() as stack:
        for part in session, contributions, log:
            part.start()
            stack.callback(part.stop)
        yield log
    assert report.faults == []


def _assign(p):
    p.grad = torch.zeros_like(p)


def _assign_data(p):
    p.grad.data = torch.zeros_like(p)


def _drop(p):
    p.grad = None


def _divide(p):
    p.grad /= 2


def _assign_slice(p):
    p.grad[:] = 0


HANDLINGS = [
    _assign,
    _assign_data,
    _drop,
    _divide,
    _assign_slice,
    lambda p: p.grad.zero_(),
    lambda p: p.grad.data.zero_(),
    lambda p: p.grad.detach().mul_(0),
    lambda p: p.grad.copy_(torch.zeros_like(p)),
    lambda p: torch._foreach_zero_([p.grad]),
    lambda p: torch.optim.SGD([p]).zero_grad(),
    lambda p: torch.optim.SGD([p]).zero_grad(set_to_none=False),
    lambda p: nn.ParameterList([p]).zero_grad(set_to_none=False),
    lambda p: nn.utils.clip_grad_norm_([p], 0.5),
    lambda p: nn.utils.clip_grad_norm_([p], 0.5, foreach=True),
    lambda p: nn.utils.clip_grad_value_([p], 0.5),
    lambda p: p.grad.data.div_(3),
]
BACKWARDS = [
    lambda loss, ps: loss(*ps).backward(),
    lambda loss, ps: loss(*ps).backward(inputs=ps[:1]),
    lambda loss, ps: loss(ps[0].detach(), ps[1]).backward(),
    lambda loss, ps: torch.autograd.grad(loss(*ps), ps),
    lambda loss, ps: checkpoint(
        lambda x: x * loss(*ps), torch.ones((), requires_grad=True), use_reentrant=True
    ).backward(),
]
ACTIONS = st.tuples(st.sampled_from(BACKWARDS), st.none()) | st.tuples(st.sampled_from(HANDLINGS), st.integers(0, 1))


@settings(max_examples=100)
@given(st.lists(ACTIONS, max_size=12), st.booleans())
def test_the_calls_in_a_gradient_are_those_that_its_values_show(actions, is_flat):
    """The call with the number n adds to element n alone."""
    parameters = [nn.Parameter(torch.ones(12)) for _ in range(2)]
    if is_flat:
        parameters[0].grad, parameters[1].grad = torch.zeros(2, 12).unbind()
    with logged(everything=True) as log:
        for action, at in actions:
            if at is None:
                number = len(log.calls)
                action(lambda a, b, n=number: a[n] + b[n], parameters)
            elif parameters[at].grad is not None:
                action(parameters[at])
        found = [log.held_by(each) for each in parameters]
    assert found == [[] if each.grad is None else each.grad.nonzero().flatten().tolist() for each in parameters]


def test_a_step_uses_the_calls_since_the_last_clearing_also_inside_a_hook():
    model, bias = nn.Linear(2, 1), nn.Parameter(torch.ones(1))
    optimizer, own = torch.optim.SGD(model.parameters()), torch.optim.SGD([bias])
    bias.register_post_accumulate_grad_hook(lambda _: own.step() or own.zero_grad())
    with logged() as log:
        model(torch.ones(2)).backward()
        (model.weight.sum() + bias).backward()
        optimizer.step()
    assert log.steps == [{1: 1}, {0: 2, 1: 1}]
    assert [len(call.stepped_by) for call in log.calls] == [1, 2]


def train(model, optimizer, steps, batches=1):
    for _ in range(steps):
        for _ in range(batches):
            model(torch.ones(2)).backward()
        if optimizer:
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)


@pytest.fixture
def work(monkeypatch):
    """Grows with each walk of a graph, each look at a gradient and each write that is looked at."""
    done = []
    for owner, name in (module, "walk"), (module.Gradient, "refresh"), (Contributions, "before_write"):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, original=original, **k: done.append(1) or original(*a, **k))
    return done


@pytest.mark.parametrize(("has_optimizer", "batches"), [(True, 1), (True, 20), (False, 5)])
def test_nothing_is_done_after_the_first_steps(work, has_optimizer, batches):
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters()) if has_optimizer else None
    with logged():
        train(model, optimizer, FIRST_STEPS + 1, batches)
        early = len(work)
        train(model, optimizer, 5, batches)
        assert len(work) == early > 0


def test_a_new_optimizer_is_studied_but_ever_more_rarely():
    model = nn.Linear(2, 1)
    with logged() as log:
        for _ in range(20):
            train(model, torch.optim.SGD(model.parameters()), FIRST_STEPS + 1)
    second_steps = log.steps[1 :: FIRST_STEPS + 1]
    assert [number for number, used in enumerate(second_steps, 1) if used] == [*range(1, 9), 16]


def test_it_keeps_nothing_alive():
    with logged():
        model = nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters())
        train(model, optimizer, 2)
        gc.collect()  # the first optimizer of a process is held by the frames of PyTorch's imports
        references = [weakref.ref(each) for each in (optimizer, model.weight, model.weight.grad.untyped_storage())]
        del model, optimizer
        assert [each() for each in references] == [None] * 3
