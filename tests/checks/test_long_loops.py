"""A long loop costs little for each call, whatever the size of its tensors, and what begins late is still found."""

import sys
from textwrap import dedent, indent

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.programs import file_with, run

import torchsan
from torchsan.trace import tracer
from torchsan.trace.store_log import StoreLog


def report_of(setup, body, steps=700):
    source = f"import torch\n{dedent(setup)}\nfor step in range({steps}):\n{indent(dedent(body), '    ')}\n"
    outcome = run(file_with(source), watched=True)
    assert outcome.report.faults == []
    return outcome.report


# At step 300 no site is among its first calls, or at a spot check.
ONLY_ONCE = {
    "duplicate-index": (
        "x, v = torch.zeros(8), torch.tensor([1.0, 2.0])",
        "x[torch.tensor([3, 3 if step == 300 else 4])] = v",
    ),
    "overlapping-write": ("x = torch.ones(8, 8)", "x[:, 1:5] = x[:, :4] if step == 300 else torch.ones(8, 4)"),
    "lost-write": ("x = torch.ones(4, 4)", "(x.T if step == 300 else x).reshape(-1).add_(1)"),
    "untracked-write": (
        "w, x, other = torch.ones(2, requires_grad=True), torch.ones(2), torch.ones(2)",
        """
        loss = (w * x).sum()
        (x if step == 300 else other).data.add_(1)
        loss.backward()
        """,
    ),
    "saved-overwritten": (
        "w, other = torch.ones(2, requires_grad=True), torch.ones(2)",
        """
        y = w.exp()
        (y.detach() if step == 300 else other).add_(1)
        y.sum().backward()
        """,
    ),
    "uninitialized-read": (
        "total = 0",
        """
        batch = torch.empty(4)
        batch[: 3 if step == 300 else 4] = 1
        total += batch.sum().item()
        """,
    ),
}


@pytest.mark.parametrize("kind", ONLY_ONCE)
def test_a_bug_in_one_late_step_is_found(kind):
    setup, body = ONLY_ONCE[kind]
    assert [(each.kind, each.count) for each in report_of(setup, body, 302).findings] == [(kind, 1)]
    assert report_of(setup, body, 40).findings == []


def test_the_last_of_many_snapshots_is_still_known_as_one():
    source = """
        import torch
        weights, best_loss = torch.zeros(2), 1e9
        for step in range(310):
            weights -= 1
            loss = abs(step - 300)
            if loss < best_loss:
                best_loss, best = loss, weights.detach()
        print(best.sum())
        """
    outcome = run(file_with(dedent(source)), watched=True)
    assert [each.kind for each in outcome.report.findings] == ["aliased-snapshot"]


# Many harmless calls go through the line first. With `WRONG` false, each is correct.
ON_A_SHARED_LINE = {
    "a late parameter": (
        "uninitialized-read",
        """
        weights = [nn.Parameter(torch.empty(2)) for _ in range(24)]
        for weight in weights[: 24 - WRONG]:
            nn.init.ones_(weight)
        print(sum(weight.sum().item() for weight in weights))
        """,
    ),
    "a late layer": (
        "mutated-input",
        """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.act, self.linear = nn.ReLU(inplace=True), nn.Linear(4, 4)
            def forward(self, x):
                return self.linear(self.act(x))
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.trunk, self.last = nn.Sequential(nn.Linear(4, 4), *[Block() for _ in range(26)]), Block()
            def forward(self, x):
                h = self.trunk(x)
                return self.last(h if WRONG else h.clone()) + h
        Net()(torch.randn(8, 4)).sum().backward()
        """,
    ),
    "validation after training": (
        "mutated-input",
        """
        class Data(torch.utils.data.Dataset):
            def __init__(self, size, flips):
                self.x, self.flips = torch.rand(size, 4), flips
            def __len__(self):
                return len(self.x)
            def __getitem__(self, at):
                x = self.x[at].flip(0) if self.flips else self.x[at]
                x -= 0.5
                return x
        training, validation = (torch.utils.data.DataLoader(each) for each in (Data(300, True), Data(4, not WRONG)))
        for epoch in range(2):
            for batch in training:
                batch.sum().item()
            for batch in validation:
                print(batch.mean().item())
        """,
    ),
    "an update after a rollout": (
        "detached-copy",
        """
        encoder, head = nn.Linear(4, 4), nn.Linear(4, 2)
        optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], 0.1)
        def policy(x):
            h = encoder(x)
            return head(nn.Parameter(h.detach().clone()) if WRONG else h.clone())
        for update in range(3):
            states = torch.randn(41, 4)
            with torch.no_grad():
                actions = [policy(state).argmax() for state in states]
            optimizer.zero_grad()
            policy(torch.clamp(states, -1, 1)).sum().backward()
            optimizer.step()
        """,
    ),
    "a helper's new caller": (
        "aliased-snapshot",
        """
        def to_numpy(tensor):
            return tensor.detach().numpy()
        w, history = torch.ones(3), []
        for step in range(100):
            float(to_numpy(w.sum()))
        for step in range(10):
            w -= 1
            history.append(to_numpy(w) if WRONG else to_numpy(w).copy())
        print(history)
        """,
    ),
    "the last batch": (
        "unused-result",
        """
        for batch in [*torch.ones(40, 2), torch.ones(2).double() if WRONG else torch.ones(2)]:
            batch.float()
            print(batch.sum())
        """,
    ),
    "one pass after a loop over data": (
        "cut-gradient",
        """
        net, x = nn.Linear(4, 4), torch.rand(4, requires_grad=True)
        data = [torch.rand(4) * 2 for _ in range(200)]
        h = net(x)
        ((h.detach() if WRONG else h) * net.bias).sum().backward()
        print(x.grad)
        """,
    ),
    "one pass after a long recurrence": (
        "cut-gradient",
        """
        h = x = torch.rand(4, requires_grad=True)
        for step in range(200):
            h = h.tanh()
        nn.Linear(4, 1)(h.detach() if WRONG else h).backward()
        print(x.grad)
        """,
    ),
}


@pytest.mark.parametrize("is_wrong", [True, False])
@pytest.mark.parametrize("case", ON_A_SHARED_LINE)
def test_a_line_that_is_wrong_only_for_a_late_caller(case, is_wrong):
    kind, body = ON_A_SHARED_LINE[case]
    outcome = run(file_with(f"import torch\nfrom torch import nn\nWRONG = {is_wrong}{dedent(body)}"), watched=True)
    assert (outcome.error, outcome.report.faults) == (None, [])
    assert [each.kind for each in (*outcome.report.findings, *outcome.report.hints)] == [kind] * is_wrong


def test_a_late_write_through_an_alias_still_shows_that_it_is_a_handle():
    source = """
        import torch
        weights, best_score = torch.zeros(2), -1
        for step in range(200):
            if (score := min(step, 5)) > best_score:
                best_score, best = score, weights.detach()
            (best if step > 180 else weights).add_(1)
        print(best.sum())
        """
    assert run(file_with(dedent(source)), watched=True).report.findings == []


def test_a_bug_that_begins_late_and_recurs_is_found_by_a_spot_check():
    setup = "own, shared = torch.zeros(3, 2), torch.zeros(2).expand(3, 2)"
    report = report_of(setup, "(shared if step >= 300 else own)[0].add_(1)")
    assert [each.kind for each in report.findings] == ["overlapping-write"]


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("a, m = torch.eye(2), torch.eye(2)", "torch.matmul(a, m, out=m)"),
        ("x, rows = torch.zeros(4), torch.tensor([1, 2])", "x[rows].add_(1)"),
        ("x, rows, v = torch.zeros(4), torch.tensor([1, 1]), torch.ones(2)", "x[rows] += v"),
        ("x = torch.zeros(4)", "x.clamp(0, 1)\ny = x + 1"),
    ],
)
def test_each_repeat_of_a_finding_is_counted(setup, body):
    assert [each.count for each in report_of(setup, body, 200).findings] == [200]


@pytest.mark.parametrize("store", ["x[step] = 1", "x[step].copy_(row)", "x[step : step + 1, :] = row"])
@pytest.mark.parametrize("filled", [1299, 1300])
def test_the_one_row_that_a_long_loop_leaves_unwritten(store, filled):
    source = f"import torch\nx, row = torch.empty(1300, 2), torch.ones(2)\nfor step in range({filled}):\n    {store}\n"
    findings = run(file_with(f"{source}print(x.sum())\n"), watched=True).report.findings
    assert [each.kind for each in findings] == ["uninitialized-read"] * (1300 - filled)


ITEMS = st.one_of(
    st.integers(-4, 4),
    st.builds(slice, *[st.none() | st.integers(-4, 4)] * 2, st.none() | st.integers(1, 3)),
    st.sampled_from([None, ...]),
)
VIEWS = st.sampled_from(
    [lambda x: x, lambda x: x.T, lambda x: x[1], lambda x: x[2], lambda x: x[:, 1], lambda x: x[1, 2]]
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(VIEWS, ITEMS | st.tuples(ITEMS, ITEMS)), max_size=8))
def test_a_log_of_stores_clears_what_the_stores_themselves_would(stores):
    expected, flags = torch.ones(4, 3, dtype=torch.bool), torch.ones(12, dtype=torch.bool)
    log = StoreLog(None, expected)
    for view, index in stores:
        assert log.add("__setitem__", (view(expected), index, False))
        try:
            view(expected)[index] = False
        except IndexError:
            continue
    log.clear_flags(flags)
    assert torch.equal(flags.view(4, 3), expected)


def test_a_store_is_not_lost_if_the_log_is_emptied_while_it_is_being_added():
    class Interrupted(torch.Tensor):
        def storage_offset(self):
            log.clear_flags(flags)  # as another thread may, at any moment
            return 0

    flags, target = torch.ones(2, dtype=torch.bool), torch.zeros(2)
    log = StoreLog(None, target)
    assert log.add("__setitem__", (target.as_subclass(Interrupted), 1, 0.0))
    log.clear_flags(flags)
    assert flags.tolist() == [True, False]


def test_a_loop_that_collects_one_tensor_may_hold_a_lambda():
    body = "state += 1\nstates.append(state)\nstates.sort(key=lambda each: id(each))"
    report = report_of("state, states = torch.zeros(2), []", body, 8)
    assert [each.kind for each in report.findings] == ["aliased-snapshot"]


def python_calls(function):
    count = 0

    def profile(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


def fill(steps, rows=None):
    buffer, row = torch.empty(rows or steps, 4), torch.ones(4)
    for step in range(steps):
        buffer[step] = row
        if step % 4 == 3:
            buffer[torch.tensor([step, 0])].sum()


def average(steps):
    slow, fast = torch.zeros(4), torch.ones(4)
    for _ in range(steps):
        slow.mul_(0.9).add_(fast, alpha=0.1)


def repeat_a_finding(steps):
    a, m = torch.eye(2), torch.eye(2)
    for _ in range(steps):
        torch.matmul(a, m, out=m)


@pytest.mark.parametrize("loop", [fill, average, repeat_a_finding])
def test_ten_times_the_steps_take_at_most_ten_times_the_work(loop):
    def work(steps):
        with torchsan.watch():
            return python_calls(lambda: loop(steps))

    work(20)  # reads the source
    assert work(2000) <= 10 * work(200)


def test_a_quiet_write_takes_a_few_python_calls():
    with torchsan.watch():
        python_calls(lambda: average(2000))
        first, second = (python_calls(lambda: average(1000)) for _ in range(2))
    assert min(first, second) / 2000 < (25 if tracer.current().own_modes else 20)  # the mode is taken off in Python


def test_a_read_of_a_few_rows_does_not_look_at_the_whole_buffer(monkeypatch):
    looked_at, any_of = [], torch.Tensor.any
    monkeypatch.setattr(torch.Tensor, "any", lambda self, *args: looked_at.append(self.numel()) or any_of(self, *args))
    with torchsan.watch() as report:
        fill(200, rows=1_000_000)
    assert report.faults == []
    assert 0 < max(looked_at) < 100
