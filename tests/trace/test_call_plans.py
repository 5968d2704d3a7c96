"""Which calls a listener gets once it has backed off from their site, and what a quiet call is spared."""

import threading

import pytest
import torch

import torchsan
from torchsan.trace import situations, tracer, write_operators
from torchsan.trace.events import ANY_WRITING_CALL
from torchsan.trace.listeners import FIRST_CALLS, Interest, Listener
from torchsan.trace.storage_records import record_of


class Log(Listener):
    def __init__(self):
        self.entries = []


class Visits(Log):
    """Notes the visits of `exp` and of writes that it gets."""

    before_call_names = frozenset({ANY_WRITING_CALL})
    after_call_names = frozenset({"exp", "reshape"})

    def __init__(self, first_calls=4, wakes=0, news_at=()):
        super().__init__()
        self._interest, self._news_at = Interest(first_calls, wakes), news_at

    def interest_in(self, name, site):
        return self._interest

    def before_call(self, call):
        self.after_call(call)

    def after_call(self, call):
        self.entries.append(call.visit)
        if call.visit in self._news_at:
            self.keep_listening()


def test_the_first_calls_and_then_pairs_of_spot_checks(subscribe):
    log, x = subscribe(Visits()), torch.ones(1)
    for _ in range(3100):
        x.exp()
    spot_checks = [32, 64, 128, 256, 512, 1024, 2045, 3066]
    assert log.entries == [1, 2, 3, 4, *(visit for first in spot_checks for visit in (first, first + 1))]


def test_a_line_of_a_training_step_is_checked_more_often(subscribe):
    log, w = subscribe(Visits()), torch.ones((), requires_grad=True)
    for _ in range(520):
        w.exp().backward()
    assert [visit for visit in log.entries if visit > 100] == [128, 129, 255, 256, 382, 383, 509, 510]


def test_news_begin_the_first_calls_anew(subscribe):
    log, x = subscribe(Visits(news_at=(3, 33))), torch.ones(1)
    for _ in range(50):
        x.exp()
    assert log.entries == [*range(1, 8), *range(32, 38)]


def test_each_caller_of_a_line_that_writes_begins_anew(subscribe):
    def clear(x):
        x.zero_()

    log, x = subscribe(Visits(first_calls=1)), torch.ones(1)
    for _ in range(20):
        clear(x)
    clear(x)
    assert log.entries == [1, 1]


def test_a_new_site_anywhere_begins_the_first_calls_anew(subscribe):
    log, x = subscribe(Visits(first_calls=2)), torch.ones(1)
    for visit in range(1, 30):
        if visit == 21:
            x.sin()
        x.exp()
    assert log.entries == [1, 2, 21, 22]


@pytest.mark.parametrize("depth", [1, 17, 48, 100])
def test_each_layer_that_shares_a_line_gets_a_call_and_then_it_is_quiet(subscribe, depth):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return x.exp()

    layers, x = [Layer() for _ in range(depth)], torch.ones(1)
    log = subscribe(Visits(FIRST_CALLS))
    for layer in layers * (1000 // depth):
        layer(x)
    assert log.entries[:depth] == [*range(1, depth + 1)]
    assert not [visit for visit in log.entries if visit > 600]


def test_a_late_subscriber_gets_its_first_calls_at_a_quiet_site(subscribe):
    subscribe(Visits())
    late, x = Visits(first_calls=2), torch.ones(1)
    for visit in range(1, 30):
        if visit == 21:
            subscribe(late)
        x.exp()
    assert late.entries[:2] == [21, 22]
    assert len(late.entries) < 4


def saved(x):
    x.graph = (torch.ones(4, requires_grad=True) * x).sum()
    return x, 0, 1.0


@pytest.mark.parametrize(
    ("situation", "operands"),
    [
        (situations.SAVED, saved),
        (situations.REQUIRES_GRAD, lambda x: (x, 0, torch.ones((), requires_grad=True))),
        (situations.ALIASED, lambda x: (x, 0, x[1])),
        (situations.INDEX_ARRAY, lambda x: (x, [0, 0], 1.0)),
        (situations.INDEX_ARRAY, lambda x: (x, (..., torch.tensor([0])), 1.0)),
        (situations.UNUSUAL, lambda x: (x.as_subclass(type("Other", (torch.Tensor,), {})), 0, 1.0)),
    ],
)
def test_a_situation_wakes_those_that_have_named_it(subscribe, situation, operands):
    with torchsan.watch():
        asking, other = subscribe(Visits(0, situation)), subscribe(Visits(0, situations.NEW_NODES))
        for visit in range(1, 26):
            target, index, values = operands(torch.zeros(4)) if visit == 20 else (torch.zeros(4), torch.tensor(0), 1.0)
            target[index] = values
    assert (asking.entries, other.entries) == ([20], [])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_copy_wakes_and_a_view_does_not(subscribe, mode):
    log = subscribe(Visits(0, situations.COPY))
    with mode():
        x = torch.ones(2, 3)
        for visit in range(1, 26):
            (x.T if visit == 20 else x[1:] if visit % 2 else x).reshape(-1)
    assert log.entries == [20]


def test_a_listener_of_a_storage_gets_each_call_that_writes_to_it(subscribe):
    log, rows = subscribe(Visits(0)), [torch.zeros(2) for _ in range(25)]
    record_of(rows[19]).call_listeners |= {log}
    for row in rows:
        row.add_(1)
    assert log.entries == [20]


@pytest.mark.parametrize(
    "read",
    [lambda x: torch.max(x, 0, out=(torch.ones(()), torch.tensor(0))), lambda x: torch._foreach_add_([x + 0], x)],
)
def test_a_read_by_a_call_with_several_targets_is_emitted(subscribe, read):
    class Reads(Log):
        def on_read(self, call, tensor, record):
            self.entries.append(call.name)

    log, x = subscribe(Reads()), torch.ones(())
    log.subscribe_to_reads(record_of(x))
    for _ in range(25):
        read(x)
    assert len([name for name in log.entries if name != "add"]) == 25


def test_a_write_that_nobody_waits_for_is_counted_and_meets_no_tracer(subscribe, monkeypatch):
    met, operator = [], write_operators.WritingOperator
    for name in ("run", "counts_unwatched"):
        original = getattr(operator, name)
        monkeypatch.setattr(operator, name, lambda *args, _call=original, **more: met.append(1) or _call(*args, **more))
    x = torch.zeros(4)
    record = record_of(x)
    for step in range(100):
        x[step % 4] = 1.0
        torch.add(x, 1, out=x).mul_(2)
    assert (record.writes, met) == (300, [])
    record.write_listeners[subscribe(Log())] = None
    x.mul_(2)
    assert (record.writes, bool(met), tracer.current().is_on()) == (301, True, True)


def test_no_thread_misses_a_call_while_others_come_and_go(subscribe):
    class Counting(Log):
        after_call_names = frozenset({"exp"})

        def after_call(self, call):
            self.entries.append(call.name)

    steady, x, calls = subscribe(Counting()), torch.ones(1), 3000
    workers = [threading.Thread(target=lambda: [x.exp() for _ in range(calls)]) for _ in range(2)]
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers):
        passing = Counting()
        passing.subscribe()
        passing.unsubscribe()
    assert len(steady.entries) == 2 * calls
