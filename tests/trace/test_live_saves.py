"""An optimizer's writes go untraced while no save is alive. That must happen soon, and change no verdict."""

import gc
import sys
import weakref
from contextlib import nullcontext

import pytest
import torch

import torchsan
from torchsan.trace import training


@pytest.fixture
def no_older_saves(monkeypatch):
    """PyTorch never frees some graphs whose backward failed, so an earlier test's saves may still be alive."""
    monkeypatch.setattr(training, "_live_save_token", lambda: None)


@pytest.mark.parametrize("is_cycle", [False, True])
@pytest.mark.exhaustive
def test_a_failed_backward_keeps_its_saves_no_longer_than_plain_pytorch_does(no_older_saves, is_cycle):
    def is_kept(block):
        with block, pytest.raises(RuntimeError, match="modified by an inplace"):
            hidden = torch.ones(2, requires_grad=True) + 1
            memory = weakref.ref(hidden.untyped_storage())
            (hidden.add_(hidden.sin()) if is_cycle else hidden.sin() + hidden.add_(1)).sum().backward()
        del hidden
        torch.ones((), requires_grad=True).backward()  # the engine drops the tasks that the failure left in its queue
        gc.collect()
        return memory() is not None

    assert is_kept(nullcontext()) == is_kept(torchsan.watch()) == is_cycle
    assert is_cycle or training._live_save_token() is None


@pytest.mark.parametrize("has_live_save", [False, True])
def test_a_step_is_blamed_for_its_write_whether_or_not_that_is_traced(no_older_saves, has_live_save):
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    with torchsan.watch() as report, pytest.raises(RuntimeError, match="no_grad mode"):
        with torch.no_grad():
            flipped = layer.weight.t()
        loss = layer(torch.ones(2)).sum()
        loss.backward(retain_graph=has_live_save)
        assert (training._live_save_token() is not None) == has_live_save
        line, _ = sys._getframe().f_lineno, optimizer.step()
        flipped @ torch.ones(2)
    assert [(each.kind, each.location.line) for each in report.findings] == [("view-write", line)]
