"""The windows of `run --sample`: where they may open and close, what they leave on, and how long they are."""

import gc
import itertools
import json
import queue
import sys
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.global_state import global_state
from support.sampling import Windows
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

import torchsan
from torchsan.checks.sampling import progress, schedule
from torchsan.findings.formats import FORMATS, render
from torchsan.findings.formats.json import report_from_json
from torchsan.findings.report import Report
from torchsan.findings.sample import Sample
from torchsan.trace import bus, calls, hooks, legacy, mode_stack, tracer
from torchsan.trace.main_thread import MainThreadCall
from torchsan.trace.sites import OUR_FOLDER
from torchsan.trace.storage_records import existing_record


def kinds(windows):
    assert windows.report.faults == []
    return [each.kind for each in windows.report.findings_and_hints]


def lose_a_write():
    table = torch.zeros(3)
    table[[0, 1]].fill_(1)


def our_functions_in(action):
    """The names of those that run during the action, less the constructor that the portable way always needs."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(OUR_FOLDER):
            names.append(frame.f_code.co_qualname)

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return [each for each in names if not each.startswith("SubclassConstructor")]


def operators():
    x = torch.as_tensor(torch.ones(3).numpy()).requires_grad_().exp()
    x.data = torch.Tensor([1, 2, 3])
    nn.Parameter(torch.FloatTensor(3)).data.zero_().data_ptr()


# Between windows


def test_none_of_our_code_runs_for_an_operator():
    with Windows() as windows:
        assert our_functions_in(operators)
        for _ in range(2):
            assert windows.switch()
            assert our_functions_in(operators) == []
            assert windows.switch()


def test_from_numpy_is_one_object_for_the_compiler_and_idle_between_windows():
    array = torch.ones(3).numpy()

    def is_followed():
        return existing_record(torch.from_numpy(array)) is not None

    with Windows() as windows:
        from_numpy = torch.from_numpy
        assert is_followed() and windows.switch()
        assert torch.from_numpy is from_numpy and not is_followed()
        with torchsan.protect():
            assert is_followed()
        assert windows.switch() and is_followed()


def test_steps_are_counted_in_and_between_windows():
    steps, x = [], torch.ones(1, requires_grad=True)
    with Windows(on_backward=lambda: steps.append(1)) as windows:
        for _ in range(4):
            torch.autograd.grad(x.exp(), x, create_graph=True)
            checkpoint(torch.exp, x, use_reentrant=True).backward()
            assert windows.switch()
    sample = windows.report.sample
    assert (len(steps), sample.backward_passes, sample.watched_backward_passes, sample.windows) == (4, 4, 2, 2)


def test_a_finding_is_counted_over_windows_and_only_in_them():
    with Windows() as windows:
        for _ in range(6):
            lose_a_write()
            assert windows.switch()
    assert [(each.kind, each.count) for each in windows.report.findings] == [("lost-write", 3)]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_parameters_put_on_one_memory_between_windows_are_a_tie_only_if_transposed(is_transposed):
    with Windows() as windows:
        assert windows.switch()
        net, source = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), torch.randn(3, 3)
        net[0].weight, net[1].weight = nn.Parameter(source), nn.Parameter(source.t() if is_transposed else source)
        assert windows.switch()
        optimizer = torch.optim.SGD(net.double().parameters(), lr=0.1)
        net(torch.ones(3).double()).sum().backward()
        optimizer.step()
    assert [each.kind for each in (*windows.report.findings, *windows.report.hints)] == ["broken-tie"] * is_transposed


def test_a_weight_keeps_nothing_of_earlier_windows():
    checks = []
    with Windows() as windows:
        layer = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(layer.parameters())
        for _ in range(5):
            assert windows.switch() and windows.switch()
            loss = layer(torch.ones(2)).sum()  # whose graph keeps the weights' nodes for the next window
            loss.backward()
            optimizer.step()
            checks.append([weakref.ref(each) for each in bus.subscribers])
        gc.collect()
        assert [each() for window in checks[:-1] for each in window if each()] == []
        assert windows.switch() and windows.switch()
        layer(torch.ones(2)).sum().backward()
        assert len(torch.autograd.graph.get_gradient_edge(layer.bias).node.metadata) <= 3


# What lies on both sides of an edge


def test_a_buffer_that_is_filled_between_windows_is_not_uninitialized():
    with Windows() as windows:
        buffer = torch.empty(4)
        assert windows.switch()
        buffer.copy_(buffer.clone())  # so that not even its bytes change
        assert windows.switch()
        print(buffer.sum())
    assert kinds(windows) == []


@pytest.mark.parametrize(("is_older", "expected"), [(True, []), (False, ["mutated-input"])])
def test_only_an_argument_from_before_the_window_may_be_a_buffer(is_older, expected):
    def centred(x):
        x -= 0.5
        return x.sum()

    with Windows() as windows:
        older = torch.zeros(3)
        assert windows.switch() and windows.switch()
        x = older[:] if is_older else torch.rand(3)
        total = centred(x)
        print(total, x.mean())
    assert kinds(windows) == expected


@pytest.mark.parametrize("switches", [(1, 0), (0, 1), (1, 1), (2, 0)])
def test_a_save_from_a_window_raises_pytorchs_error_when_it_was_overwritten(switches):
    def fail(switch):
        y = torch.ones(2, requires_grad=True).exp()
        assert all(switch() for _ in range(switches[0]))
        y += 1
        assert all(switch() for _ in range(switches[1]))
        y.sum().backward()

    with pytest.raises(RuntimeError) as plain:
        fail(lambda: True)
    with pytest.raises(RuntimeError) as sampled, Windows() as windows:
        fail(windows.switch)
    assert str(sampled.value) == str(plain.value)
    assert "run again without --sample" in sampled.value.__notes__[-1]


def test_a_write_that_undoes_one_from_the_gap_has_changed_no_save():
    weight = torch.ones(2, requires_grad=True)
    with Windows() as windows:
        loss = weight.square().sum()
        assert windows.switch()
        weight.data.add_(1)
        assert windows.switch()
        weight.data.sub_(1)
        loss.backward()
    assert (weight.grad.tolist(), kinds(windows)) == ([2, 2], [])


def test_an_error_in_the_start_or_of_another_sort_gets_no_word_on_sampling():
    with pytest.raises(RuntimeError) as in_start, Windows():
        torch.ones(2, requires_grad=True).exp().add_(1).sum().backward()
    with pytest.raises(RuntimeError) as unrelated, Windows() as windows:
        assert windows.switch()
        torch.ones(2) + torch.ones(3)
    assert "--sample" not in "".join(in_start.value.__notes__) and not hasattr(unrelated.value, "__notes__")


def test_an_error_that_needs_no_history_is_explained_between_windows():
    with pytest.raises(RuntimeError), Windows() as windows:
        assert windows.switch()
        torch.ones(2, requires_grad=True).add_(1)
    assert kinds(windows) == ["leaf-write"]


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("begins_open", [False, True])
def test_a_checkpoint_may_be_computed_again_on_the_other_side(use_reentrant, begins_open):
    x = torch.linspace(0, 1, 3, requires_grad=True)
    with Windows() as windows:
        assert begins_open or windows.switch()
        y = checkpoint(lambda x: x.sin().exp(), x, use_reentrant=use_reentrant)
        assert windows.switch()
        y.sum().backward()
    assert torch.equal(x.grad, x.sin().exp() * x.cos()) and kinds(windows) == []


@pytest.mark.parametrize(("warm_up", "expected"), [(1000, ["cut-gradient"]), (10, [])])
def test_what_the_start_suspects_is_judged_at_the_end(warm_up, expected):
    with Windows() as windows:
        body, head = nn.Linear(2, 2), nn.Linear(2, 1)
        optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
        for step in range(12):
            features = body(torch.ones(2))
            head(features.detach() if step < warm_up else features).backward()
            optimizer.step()
            optimizer.zero_grad()
            assert step != 7 or windows.switch()
        assert kinds(windows) == []
    assert kinds(windows) == expected


# Safe points


class Calling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, in_forward, in_backward):
        ctx.in_backward = in_backward
        in_forward()
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        ctx.in_backward()
        return grad, None, None


class CallingMode(TorchFunctionMode):
    def __init__(self, call):
        self.call = call

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.call()
        return func(*args, **(kwargs or {}))


def inside(block, call):
    with block:
        call()


UNSAFE = {
    "forward": lambda x, call: Calling.apply(x, call, int),
    "backward": lambda x, call: Calling.apply(x, int, call).backward(),
    "function mode": lambda x, call: inside(CallingMode(call), x.exp),
    "checkpoint": lambda x, call: checkpoint(lambda x: (call(), x.exp())[1], x, use_reentrant=False).backward(),
    "step": lambda x, call: torch.optim.SGD([x]).step(call),
    "transform": lambda x, call: torch.func.grad(lambda x: (call(), x.sum())[1])(x),
    "protect": lambda x, call: inside(torchsan.protect(), call),
}


@pytest.mark.parametrize("place", UNSAFE)
def test_no_edge_is_made_inside(place):
    with Windows() as windows:
        for _ in ("closing", "opening"):
            tries = []
            UNSAFE[place](torch.ones(1, requires_grad=True), lambda tries=tries: tries.append(windows.switch()))
            assert tries and not any(tries)
            assert windows.switch()
    assert kinds(windows) == []


BLOCKS = {
    "inference mode": torch.inference_mode,
    "device": lambda: torch.device("meta"),
    "function mode": lambda: CallingMode(int),
    "hooks": torch.autograd.graph.save_on_cpu,
    "autocast": lambda: torch.autocast("cpu"),
}


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("begins_open", [False, True])
def test_an_edge_may_lie_in_a_block_of_the_program(block, begins_open):
    if block == "inference mode" and tracer.current().own_modes:
        pytest.skip("the portable way of tracing waits for its end")
    before = global_state()
    with Windows() as windows:
        assert begins_open or windows.switch()
        with BLOCKS[block]():
            assert windows.switch()
            assert windows.is_open or our_functions_in(lambda: torch.ones(1, requires_grad=True).exp().zero_()) == []
        is_open = not begins_open
        assert [type(each) for each in mode_stack.stack()] == [calls.CallMode] * is_open
        assert (tracer.current().is_on(), hooks.top() is not None) == (is_open, is_open)
        lose_a_write()
    assert kinds(windows) == ["lost-write"] * is_open
    assert global_state() == before


# Threads


def test_a_thread_that_outlives_its_window_leaves_it():
    with Windows() as windows, ThreadPoolExecutor(1) as pool:
        assert pool.submit(our_functions_in, operators).result()
        assert windows.switch()
        pool.submit(operators).result()
        assert pool.submit(our_functions_in, operators).result() == []
        assert windows.switch()
        pool.submit(lose_a_write).result()
    assert kinds(windows) == ["lost-write"]
    assert "other threads" in windows.report.uncovered[0]


def test_a_buffer_that_an_unwatched_thread_fills_is_not_uninitialized():
    buffers = queue.SimpleQueue()
    thread = threading.Thread(target=lambda: (buffer := buffers.get()).copy_(buffer.clone()))
    with Windows() as windows:
        assert windows.switch()
        thread.start()
        has_opened = windows.switch()
        buffers.put(buffer := torch.empty(4))
        thread.join()
        print(buffer.sum())
    assert has_opened and kinds(windows) == []


def test_a_window_stays_open_for_a_thread_that_trains():
    has_trained, may_end = threading.Event(), threading.Event()

    def train():
        torch.ones(1, requires_grad=True).exp().backward()
        has_trained.set()
        may_end.wait()

    with Windows() as windows:
        thread = threading.Thread(target=train)
        thread.start()
        has_trained.wait()
        has_closed = windows.switch()
        may_end.set()
        thread.join()
        assert not has_closed and windows.switch()


def test_the_main_thread_is_called_from_another_and_gets_the_error():
    def interrupt(frame):
        raise LookupError(threading.current_thread().name)

    with pytest.raises(LookupError, match="MainThread"):
        threading.Thread(target=MainThreadCall(interrupt).request).start()
        while True:
            pass


def test_a_call_can_wait_for_a_function_to_return_and_is_never_added_twice():
    interrupted = []

    def unsafe():
        for _ in range(2):
            call.request()

    def visit(frame):
        call.request()
        stack = [each for each, _ in traceback.walk_stack(frame) if each.f_code is unsafe.__code__]
        interrupted.append(bool(stack))
        return stack[0] if stack else None

    call = MainThreadCall(visit)
    unsafe()
    for _ in range(3):
        pass
    assert interrupted == [True, True, False]


def test_an_interrupted_opening_leaves_nothing_on_and_is_tried_again(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with Windows() as windows:
        assert windows.switch()
        before = global_state()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(legacy.Lookups, "apply", interrupt)
            windows.switch()
        assert not windows.is_open and global_state() == before
        assert windows.switch()
        lose_a_write()
    assert kinds(windows) == ["lost-write"]


# How long a window is


@pytest.fixture
def counting(monkeypatch):
    """Gives how often an action must run until a window has seen enough. The start has come before it."""

    def count(action, *, has_trained=True, seconds_a_call=0):
        monkeypatch.setattr(progress, "perf_counter", itertools.count(0, seconds_a_call).__next__)
        with Windows() as windows:
            action, enough = action(), []
            monkeypatch.setattr(windows.sampler, "_has_seen_enough", lambda: enough.append(True))
            assert windows.switch()
            assert not has_trained or not torch.ones(1, requires_grad=True).backward()
            assert windows.switch()
            runs = next(runs for runs in range(1, 10_000) if action() is enough or enough)
            assert windows.switch()
        return runs, kinds(windows)

    return count


def test_a_window_has_whole_steps_however_many_batches_make_one(counting):
    def training():
        weight, batches = torch.ones(1, requires_grad=True), []
        optimizer = torch.optim.SGD([weight])

        def batch():
            batches.append(weight.exp().backward())
            if len(batches) % 15 == 0:
                optimizer.step()  # and no `zero_grad`

        return batch

    assert counting(training) == (15 * progress.STEPS, ["mixed-gradient"])


@pytest.mark.parametrize("has_optimizer", [False, True])
def test_a_window_stays_open_until_a_suspicion_is_settled(counting, has_optimizer):
    def training():
        weight, losses = torch.ones(1, requires_grad=True), []

        def step():
            loss = weight.exp()
            loss.backward()
            losses.append(loss)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

        optimizers = [torch.optim.SGD([weight]) for _ in range(has_optimizer)]
        return step

    steps, found = counting(training)
    assert progress.STEPS < steps < progress.MOST_STEPS and found == ["retained-graph"]


def test_a_window_without_training_counts_calls(counting):
    assert counting(lambda: torch.ones(1).neg, has_trained=False) == (progress.CALLS_WITHOUT_TRAINING, [])


@pytest.mark.parametrize(("size", "seconds", "calls"), [(1, 0.001, 100), (1, 3600, 20), (2**14, 0.001, 500)])
def test_a_window_that_waits_for_steps_ends_with_its_allowance(counting, size, seconds, calls):
    assert counting(lambda: torch.ones(size).neg, seconds_a_call=seconds)[0] == pytest.approx(calls, abs=2)


class Clock:
    def __init__(self, monkeypatch):
        self.now = self.busy = 0.0
        monkeypatch.setattr(schedule, "monotonic", lambda: self.now)
        monkeypatch.setattr(schedule, "process_time", lambda: self.busy)

    def work(self, seconds):
        self.now += seconds
        self.busy += seconds


@pytest.mark.parametrize("share", [0.001, 0.02, 0.5])
def test_windows_of_any_length_take_their_share(monkeypatch, share):
    clock, plan = Clock(monkeypatch), schedule.Schedule(share)
    for seconds in (2, *[0.03, 60, 1] * 100):
        clock.work(seconds)
        plan.closed()
        clock.work(plan.seconds_left())
        plan.opening()
    figures = plan.figures()
    assert figures.watched_seconds / figures.seconds == pytest.approx(share, rel=0.01)
    assert (figures.seconds, figures.delay) == (pytest.approx(clock.now), None)


def test_windows_that_are_cut_short_grow_and_are_paid_for_in_advance(monkeypatch):
    clock, plan = Clock(monkeypatch), schedule.Schedule(0.02)
    plan.closed(was_cut_short=True)
    for _ in range(10):
        clock.work(plan.seconds_left())
        plan.opening()
        clock.work(plan.allowance)
        plan.closed(was_cut_short=True)
        assert plan.figures().watched_seconds <= 0.02 * clock.now + schedule.FIRST_ALLOWANCE
    assert plan.allowance == schedule.LARGEST_ALLOWANCE


def test_waiting_in_a_window_earns_no_long_pause_and_is_named(monkeypatch):
    clock, plan = Clock(monkeypatch), schedule.Schedule(0.1)
    plan.closed()
    plan.opening()
    plan.has_seen_enough()
    clock.now += 3601
    plan.closed()
    assert plan.seconds_left() == pytest.approx(90)
    assert plan.figures().delay.startswith("no window could close for 3,600 s: the program was waiting")


@pytest.mark.parametrize("first_call", [lambda: torch.ones(1), int], ids=["a call", "none"])
def test_work_outside_pytorch_before_a_windows_first_call_is_a_pause(monkeypatch, first_call):
    clock = Clock(monkeypatch)
    with Windows() as windows:
        assert windows.switch() and windows.switch()
        clock.work(3600)
        windows.sampler.record()
        assert (windows.report.sample.seconds, windows.report.sample.watched_seconds) == (3600, 0)
        first_call()
        clock.work(2)
        assert windows.switch()
    assert (windows.report.sample.seconds, windows.report.sample.watched_seconds) == (
        3602,
        0 if first_call is int else 2,
    )


# The report


@pytest.mark.parametrize(("switches", "is_said"), [(0, False), (1, True), (2, True)])
def test_the_summary_says_if_the_start_ended_before_training(switches, is_said):
    with Windows() as windows:
        assert all(windows.switch() for _ in range(switches))
        for _ in range(3):
            torch.ones(1, requires_grad=True).exp().backward()
            assert windows.switch()
    assert sum("the first training steps" in each for each in windows.report.uncovered) == is_said


def report_with(sample):
    report = Report()
    report.sample = sample
    return report


SAMPLED = Sample(0.02, 7200, 180, 900, 1_000_000, 12_000)


def test_the_summary_claims_no_more_than_was_seen():
    assert str(report_with(SAMPLED)).split("\n\n") == [
        "torchsan: --sample watched 2.5% of the time (180.0 s of 2.0 h): the start and 900 windows, "
        "with 12,000 of 1,000,000 steps",
        "torchsan: no findings in what was watched",
    ]
    whole = str(report_with(Sample(0.02, 0.5, 0.5)))
    assert whole == "torchsan: --sample watched all of the 0.5 s\n\ntorchsan: no findings"


@pytest.mark.parametrize("format", [each for each in FORMATS if each != "json"])
def test_each_format_says_how_much_was_watched(format):
    assert "(180.0 s of 2.0 h)" in render(report_with(SAMPLED), format)


def test_a_job_is_as_little_watched_as_its_least_watched_process():
    def merged(*samples):
        stored = [json.loads(render(report_with(each), "json")) for each in samples]
        assert ["sample" in each for each in stored] == [each is not None for each in samples]
        return Report.merged(map(report_from_json, stored)).sample

    in_its_start, in_a_pause = Sample(0.02, 7300, 7300), Sample(0.02, 7300, 1)  # two launchers
    assert merged(in_its_start, in_a_pause, SAMPLED, None) == SAMPLED
    assert merged(Sample(0.02, 1, 1, 0, 12, 12), in_a_pause) == in_a_pause
