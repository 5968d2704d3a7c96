"""Runs are compared by digests, so these must tell a real change from rounding."""

import pytest
import torch

from torchsan.fix.comparison import Trial, difference
from torchsan.fix.draft import Draft
from torchsan.fix.trial.digests import digest_of
from torchsan.fix.trial.record import BackwardPass, Gradient, RunRecord


def differ(ours, theirs):
    runs = (
        RunRecord(passes=[BackwardPass([], [Gradient(digest_of(each), None) for each in side])])
        for side in (ours, theirs)
    )
    return difference(*(Trial(Draft(), run) for run in runs)) is not None


@pytest.fixture
def x(device):
    return torch.randn(600, 600, generator=torch.Generator().manual_seed(1)).to(device)


def test_rounding_layout_and_order_make_no_difference(x):
    assert not differ([x, x[0]], [x[0], (x * 3 / 3).t().contiguous().t()])


@pytest.mark.parametrize("at", [0, 2**18, -1])
def test_one_element_of_many_does(x, at):
    other = x.clone()
    other.view(-1)[at] += 0.5
    assert differ([x], [other])


@pytest.mark.parametrize(
    "change",
    [torch.t, torch.neg, torch.flatten, torch.Tensor.double, lambda x: x.roll(1), lambda x: x.where(x < 4, torch.nan)],
)
def test_so_does_what_keeps_the_norm(x, change):
    assert differ([x], [change(x)])


def test_a_missing_gradient_does(x):
    assert differ([x, x], [x])


def test_taking_a_digest_leaves_the_random_stream_alone(x):
    state = torch.get_rng_state()
    digest_of(x)
    assert torch.equal(torch.get_rng_state(), state)
