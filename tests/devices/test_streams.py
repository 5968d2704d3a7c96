"""Our copies are ordered between streams, wherever the program itself is."""

import contextlib

import pytest
import simcuda
import torch

import torchsan

pytestmark = pytest.mark.simcuda


@contextlib.contextmanager
def after_the_current_stream(stream):
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield


WRITES = {
    "all": lambda y: y.detach().zero_(),
    "a few, which are logged": lambda y: y.detach()[:4].zero_(),
    "by index": lambda y: y.data.index_fill_(0, torch.arange(2, device="cuda"), 0),
}


@pytest.mark.parametrize("backward_inside", [True, False])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_copy_made_on_the_writer_s_stream_is_ready_for_backward(write, backward_inside):
    w, side = torch.zeros(4096, device="cuda", requires_grad=True), torch.cuda.Stream()
    with simcuda.checking_streams() as races, simcuda.recording() as syncs:
        with torchsan.protect():
            y = w.exp()
            loss = y.sum()
            with after_the_current_stream(side):
                write(y)  # the first stream never needs y again, so the program does not wait for this
            if backward_inside:
                loss.backward()
        if not backward_inside:
            loss.backward()
        del loss
    assert (races, syncs.total()) == ([], 0)
    assert w.grad.unique().tolist() == [1]


def test_the_copy_at_the_end_of_a_block_waits_for_the_stream_that_saved():
    w, side = torch.zeros(64, device="cuda", requires_grad=True), torch.cuda.Stream()
    with simcuda.checking_streams() as races:
        with torchsan.protect(), after_the_current_stream(side):
            y = w.exp()
            loss = y.sum()
        with torch.cuda.stream(side):
            y.data.zero_()
            loss.backward()
    assert races == []
    assert w.grad.unique().tolist() == [1]


def test_a_comparison_for_a_report_waits_for_the_copy():
    w, side = torch.zeros(64, device="cuda", requires_grad=True), torch.cuda.Stream()
    with simcuda.checking_streams() as races, torchsan.watch() as report:
        y = w + 0
        loss = y[:8].sin().sum()
        with after_the_current_stream(side):
            y.data.clamp_(min=0)
        torch.cuda.current_stream().wait_stream(side)
        loss.backward()
    assert (races, report.findings, report.faults) == ([], [], [])


def test_one_stream_needs_no_ordering():
    w = torch.zeros(64, device="cuda", requires_grad=True)
    with simcuda.logging_streams() as log, torchsan.protect():
        w.exp().add_(1).sum().backward()
    assert "record_stream" not in [each.name for each in log]
