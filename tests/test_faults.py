"""No fault of torchsan's own ends or changes a program. `support/fault_injection.py` says how that is tried."""

import json
import os
import signal
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

import pytest
import torch

import torchsan
from torchsan.kinds.lost_write import runtime as lost
from torchsan.trace import calls, reads

exhaustive = pytest.mark.exhaustive


@pytest.mark.skipif(not hasattr(os, "fork"), reason="each fault gets a forked process")
@pytest.mark.parametrize(
    ("host", "choice"),
    [
        ("watch", "20"),
        ("watch", "Call.target"),
        ("protect", "15"),
        ("pytest", "pytest_hooks"),
        pytest.param("watch", "all", marks=exhaustive),
        pytest.param("protect", "all", marks=exhaustive),
        pytest.param("pytest", "^(plugins|findings|run)/|session|scope", marks=exhaustive),
        pytest.param("ipython", "^(plugins|findings)/|session", marks=exhaustive),
    ],
)
def test_any_function_of_ours_may_raise(host, choice):
    command = [sys.executable, "-m", "support.fault_injection", host, choice]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(command, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    assert outcome["harm"] == {}
    assert outcome["told"] > outcome["broken"] / 2  # the rest are not reached again, or fail in a `try` of their own


def test_a_check_that_a_fault_switches_off_is_named(monkeypatch):
    monkeypatch.setattr(lost.LostWrite, "after_call", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="torchsan itself"), torchsan.watch() as report:
        torch.ones(3)[[0]].sum()
    assert "not covered: a check for lost-write was switched off by a fault" in str(report)


def test_the_warning_about_a_fault_does_not_take_the_place_of_the_programs_error(monkeypatch, capsys):
    monkeypatch.setattr(calls, "plan_at", lambda *_: 1 / 0)
    with warnings.catch_warnings(action="error"), pytest.raises(IndexError), torchsan.watch():
        torch.ones(3)[5]
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="it needs a signal")
def test_an_error_from_a_signal_handler_is_the_programs(monkeypatch):
    def time_out(number, frame):
        raise TimeoutError

    monkeypatch.setattr(lost.LostWrite, "after_call", lambda *_: signal.raise_signal(signal.SIGUSR1))
    previous = signal.signal(signal.SIGUSR1, time_out)
    try:
        with torchsan.watch() as report, pytest.raises(TimeoutError):
            torch.ones(3)[[0]].sum()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert report.faults == []


def test_an_interrupt_inside_a_check_shows_none_of_its_frames(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(lost, "record_of", interrupt)
    with pytest.raises(KeyboardInterrupt) as raised, torchsan.watch():
        torch.ones(3)[[0]].zero_()
    assert {entry.filename for entry in traceback.extract_tb(raised.value.__traceback__)} == {__file__}


@pytest.mark.filterwarnings("ignore:torchsan itself")
def test_a_fault_in_a_backward_after_a_protected_block_raises(monkeypatch):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor, None

    factor = torch.ones(2)
    with torchsan.protect():
        loss = Scale.apply(torch.ones(2, requires_grad=True), factor).sum()
        factor += 1
    monkeypatch.setattr(reads.Reading, "__init__", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss.backward()
