"""Backward runs on a thread of each device, and DataParallel's forward on others. The reports stay the same."""

import contextlib
import inspect
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn
from torch.nn.parallel import parallel_apply
from torch.utils.checkpoint import checkpoint

import torchsan


def watched(program, *args):
    """The report, and the text of the error if there is one."""
    error = None
    with torchsan.watch() as report:
        try:
            program(*args)
        except RuntimeError as raised:
            error = str(raised)
    assert report.faults == []
    return report, error


def error_of(program, *args):
    try:
        program(*args)
    except RuntimeError as raised:
        return str(raised)
    return None


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if line.rstrip().endswith("# blamed"))


def recomputed_layers(device):
    block = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU(inplace=True)).to(device)
    x = torch.ones(2, 3, device=device, requires_grad=True)
    checkpoint(block, x, use_reentrant=True).sum().backward()  # blamed


def gradient_penalty(device):
    critic = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)).to(device)
    optimizer = torch.optim.SGD(critic.parameters(), 0.1, foreach=False)
    x = torch.ones(2, 3, device=device, requires_grad=True)
    (slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
    critic(x).sum().backward()
    optimizer.step()  # blamed
    slope.square().sum().backward()


def input_of_a_backward_formula(device):
    x = torch.ones(3, device=device, requires_grad=True)
    h = x * 2
    (slope,) = torch.autograd.grad(h.sin().sum(), x, create_graph=True)
    h.add_(1)  # blamed
    slope.sum().backward()


def gradient_carried_over(device):
    x = torch.ones(3, device=device, requires_grad=True)
    (slope,) = torch.autograd.grad(x.sin().square().sum(), x, create_graph=True)  # blamed
    for _ in range(2):
        (slope * x).sum().backward()


class Pick(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, index):
        ctx.save_for_backward(table, index)
        return table[index]

    @staticmethod
    def backward(ctx, grad):
        table, index = ctx.saved_tensors
        total = torch.zeros_like(table)
        total[index] += grad  # blamed
        return total, None


def backward_inside_a_reentrant_one(device):
    w, index = torch.ones(3, device=device, requires_grad=True), torch.tensor([0, 0, 1], device=device)
    checkpoint(lambda w: Pick.apply(w, index), w, use_reentrant=True).sum().backward()


def constructor_in_a_hook(device):
    def hook(grad):
        return torch.Tensor(3).add(1).sum().item() * 0 + grad  # blamed

    w = torch.ones(3, device=device, requires_grad=True)
    w.register_hook(hook)
    w.sum().backward()


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("program", "kind", "holder"),
    [
        (recomputed_layers, "saved-overwritten", None),
        (gradient_penalty, "stale-weights", None),
        (input_of_a_backward_formula, "saved-overwritten", None),
        (gradient_carried_over, "stale-graph", None),
        (backward_inside_a_reentrant_one, "duplicate-index", Pick),
        (constructor_in_a_hook, "uninitialized-read", None),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_device_s_backward_gives_the_cpu_s_report_and_pytorch_s_error(program, kind, holder):
    report, error = watched(program, "cuda")
    assert [(each.kind, each.location.line) for each in report.findings] == [(kind, marked_line(holder or program))]
    assert str(report) == str(watched(program, "cpu")[0])
    assert error == error_of(program, "cuda")


@pytest.mark.cuda
def test_a_refusal_on_a_device_s_thread_names_the_user_s_line():
    w, scale = torch.ones(3, device="cuda", requires_grad=True), torch.ones(3, device="cuda")
    go = threading.Event()
    untraced = threading.Thread(target=lambda: (go.wait(), scale.zero_()), daemon=True)
    untraced.start()  # before the block
    with torchsan.protect():
        line = inspect.currentframe().f_lineno + 1
        (slope,) = torch.autograd.grad(w.exp(), w, scale, create_graph=True)
        go.set()
        untraced.join()
        with pytest.raises(RuntimeError, match=rf"test_threads\.py:{line} .* did not see"):
            slope.sum().backward()


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:Using backward")
def test_a_function_s_own_attributes_are_not_taken_for_a_leaf_s():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.variable = "x"
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    w = torch.ones(1, device="cuda", requires_grad=True)
    _, error = watched(lambda: Double.apply(w).square().sum().backward(create_graph=True))
    assert (error, w.grad.item()) == (None, 8)
    w.grad = None  # it is in a cycle with its graph, which Python cannot collect


class Cell(nn.Linear):
    def forward(self, x, state):
        gate = super().forward(x).sigmoid()
        return gate * state  # blamed


def state_carried_over(devices, apply):
    cells = [Cell(2, 2).to(each) for each in devices]
    states = [torch.ones(2, device=each) for each in devices]
    for _ in range(2):
        states = apply(cells, [(torch.ones_like(state), state) for state in states])
        sum(state.sum().to(devices[0]) for state in states).backward()


def one_after_another(modules, inputs):
    return [module(*each) for module, each in zip(modules, inputs, strict=True)]


def each_in_a_thread(modules, inputs):
    results = []
    for module, each in zip(modules, inputs, strict=True):
        worker = threading.Thread(target=lambda module=module, each=each: results.append(module(*each)))
        worker.start()
        worker.join()
    return results


@pytest.mark.parametrize(
    ("devices", "apply"),
    [(["cpu"] * 2, each_in_a_thread), pytest.param(["cuda:0", "cuda:1"], parallel_apply, marks=pytest.mark.simcuda)],
)
def test_a_graph_that_threads_have_made_gets_the_same_report(devices, apply):
    report, _ = watched(state_carried_over, devices, apply)
    assert [(each.kind, each.location.line) for each in report.findings] == [("stale-graph", marked_line(Cell))]
    assert str(report) == str(watched(state_carried_over, devices, one_after_another)[0])


@pytest.mark.parametrize("nodes_before", range(4))
def test_a_thread_s_node_is_told_from_the_main_thread_s_of_the_same_number(nodes_before):
    def program():
        inputs = []

        def first():
            x = torch.ones(2, requires_grad=True)
            for _ in range(nodes_before):
                x = x * 1
            inputs.append(x * 2)

        def second():
            for _ in range(2):
                torch.ones(1, requires_grad=True).neg()
            inputs.append(inputs[0].sin())

        for work in first, second:
            worker = threading.Thread(target=work)
            worker.start()
            worker.join()
        inputs[0].add_(1)
        inputs[1].sum().backward()

    report, error = watched(program)
    assert error == error_of(program)
    assert "sin saved its input here" in str(report)


@pytest.mark.simcuda
def test_data_parallel_over_layers_of_a_library_names_the_user_s_line():
    def program():
        model = nn.DataParallel(nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU(inplace=True)).cuda())
        output = model(torch.ones(4, 3, device="cuda"))  # blamed
        output.sum().backward()

    report, error = watched(program)
    [finding] = report.findings
    assert (finding.location.path, finding.location.line) == (__file__, marked_line(program))
    assert finding.module.endswith("ReLU(inplace=True)")
    assert error == error_of(program)


@pytest.mark.simcuda
def test_data_parallel_is_protected():
    def gradients(context, inplace):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ELU(inplace=inplace)).cuda()
        with context:
            nn.DataParallel(model)(torch.randn(4, 3, device="cuda")).square().sum().backward()
        return model[0].weight.grad

    torch.testing.assert_close(gradients(torchsan.protect(), True), gradients(contextlib.nullcontext(), False))


IN_BACKWARD = """
y = torch.ones(3, device="cuda", requires_grad=True).exp()
y.data.mul_(2)
y.sum().backward()
"""
IN_A_REPLICA = """
class Net(torch.nn.Linear):
    def forward(self, x):
        x[torch.tensor([0, 0], device=x.device)] += 1
        return x
torch.nn.DataParallel(Net(1, 1).cuda())(torch.ones(4, 1, device="cuda"))
"""


@pytest.mark.parametrize(
    "body",
    [pytest.param(IN_BACKWARD, marks=pytest.mark.cuda), pytest.param(IN_A_REPLICA, marks=pytest.mark.simcuda)],
    ids=["backward", "replica"],
)
def test_fail_fast_unwinds_the_main_thread(body, tmp_path):
    indented = body.replace("\n", "\n    ")
    (tmp_path / "train.py").write_text(
        f"import torch\ntry:{indented}print('went on')\nfinally:\n    print('unwound')\n"
    )
    command = [sys.executable, "-m", "torchsan", "run", "--fail-fast", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout) == (1, "unwound\n"), done.stderr
    assert "1 finding (stopped at the first" in done.stderr
    assert "Traceback" not in done.stderr
