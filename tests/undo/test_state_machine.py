"""Random programs of views, saves, writes and backward passes, run under `protect` and under the oracle in step."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support.oracle import cloning_every_save

import torchsan
from torchsan.undo import journal


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3 / 3

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * x * x


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(0.5)

    @staticmethod
    def backward(ctx, grad):
        return grad * 0.5


def ramp(like, n):
    return torch.arange(like.numel(), dtype=like.dtype).add(n).sin().view(like.shape)


def rows(x, n):
    return torch.tensor([n, n // 3, n // 7]) % len(x)


VIEWS = {
    "slice": lambda x, n: x[n % len(x) :: 1 + n % 2],
    "prefix": lambda x, n: x[..., : 1 + n % x.shape[-1]],
    "select": lambda x, n: x.select(n % x.dim(), n % x.shape[n % x.dim()]),
    "transpose": lambda x, n: x.transpose(0, -1),
    "diagonal": lambda x, n: x.diagonal(),
    "flat": lambda x, n: x.view(-1),
    "expand": lambda x, n: x[None].expand(2, *x.shape),
    "windows": lambda x, n: x.unfold(-1, 2, 1),
    "detach": lambda x, n: x.detach(),
    "data": lambda x, n: x.data,
    "copy": lambda x, n: x * 1,
}
SAVES = {
    "input": lambda x, w: x.sin(),
    "result": lambda x, w: x.tanh(),
    "operand": lambda x, w: x * w,
    "twice": lambda x, w: x * x,
    "custom": lambda x, w: Cube.apply(x.clamp(-2, 2)) + Cube.apply(x).tanh(),
    "matmul": lambda x, w: (x @ (ramp(x, 1) * w).transpose(0, -1)).tanh(),
}
WRITES = {
    "add": lambda x, w, n: x.add_(w),
    "scale": lambda x, w, n: x.mul_(w),
    "square": lambda x, w, n: x.mul_(x).clamp_(max=2),
    "fill": lambda x, w, n: x.fill_(n / 50),
    "sigmoid": lambda x, w, n: x.sigmoid_(),
    "copy": lambda x, w, n: x.copy_(ramp(x, n) * w),
    "augmented": lambda x, w, n: x.__setitem__(n % len(x), x[n % len(x)].add_(w)),
    "rows": lambda x, w, n: x.__setitem__(rows(x, n), 0.25),
    "mask": lambda x, w, n: x.__setitem__(ramp(x, n) > 0, w),
    "masked_fill": lambda x, w, n: x.masked_fill_(ramp(x, n) > 0.5, -0.5),
    "index_add": lambda x, w, n: x.index_add_(0, rows(x, n), ramp(x[rows(x, n)], n) * w),
    "scatter": lambda x, w, n: x.scatter_(-1, torch.full([1] * x.dim(), n % x.shape[-1]), 0.75),
    "put": lambda x, w, n: x.put_(torch.tensor([n % x.numel()]), w[None]),
    "out": lambda x, w, n: torch.cos(ramp(x, n), out=x.detach()),
    "foreach": lambda x, w, n: torch._foreach_add_([x.detach(), x.detach()], 0.125),
    "data": lambda x, w, n: x.data.neg_(),
    "rebind": lambda x, w, n: x.is_leaf and setattr(x, "data", ramp(x, n)),
    "numpy": lambda x, w, n: x.detach().numpy().__setitem__(..., n / 60),
    "apply": lambda x, w, n: x.detach().apply_(lambda value: 0.5 - value),
    "dirty": lambda x, w, n: Halve.apply(x),
    "reshape": lambda x, w, n: x.detach().unsqueeze_(0).transpose_(0, -1).squeeze_(),
    "set": lambda x, w, n: x.detach().set_(ramp(x, n)).add_(1),
    "resize": lambda x, w, n: x.detach().resize_(1).fill_(0.3),
}


class World:
    def __init__(self):
        self.weight = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
        self.source = torch.linspace(-1, 1, 24, dtype=torch.float64).view(4, 6).requires_grad_()
        self.tensors = [self.source * 1, self.source.detach().cos()]
        self.terms = [(self.tensors[0] * self.tensors[1]).sin().sum() * self.weight]

    def pick(self, which):
        return self.tensors[-1 - which % len(self.tensors)]

    def view(self, name, which, n):
        self.tensors.append(VIEWS[name](self.pick(which), n))

    def save(self, name, which):
        result = SAVES[name](self.pick(which), self.weight)
        self.terms.append((result * self.weight).sum())
        self.tensors.insert(0, result)

    def write(self, name, which, n):
        WRITES[name](self.pick(which), self.weight, n)

    def drop(self, which):
        if len(self.terms) > 1:
            del self.terms[which % len(self.terms)]

    def derivatives(self, order):
        leaves, flags = (self.source, self.weight), {"retain_graph": True, "materialize_grads": True}
        first = torch.autograd.grad(sum(self.terms), leaves, create_graph=order == 2, **flags)
        if order == 1:
            return first
        self.terms.append(sum(each.sin().sum() for each in first) * self.weight)
        return *first, *torch.autograd.grad(self.terms[-1], leaves, **flags)


def attempt(action, *args):
    try:
        return action(*args)
    except (RuntimeError, IndexError, TypeError, ZeroDivisionError) as error:  # such as a write to an expanded tensor
        return str(error)[:40]


def under_oracle(action, *args):
    with cloning_every_save():
        return attempt(action, *args)


reference_thread = ThreadPoolExecutor(1)
numbers = st.integers(0, 50)
recent = st.integers(0, 5)


class Programs(RuleBasedStateMachine):
    second_derivatives = 0

    @initialize(prefers_log=st.booleans(), is_watched=st.booleans())
    def begin(self, prefers_log, is_watched):
        # The thread starts here, outside the block, so it is not protected.
        self.reference = reference_thread.submit(under_oracle, World).result()
        self.outer, self.block = ExitStack(), ExitStack()
        if prefers_log:  # else tensors this small are mostly copied
            patch = self.outer.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(journal, "ENTRY_OVERHEAD", 0)
            patch.setattr(journal, "ROLLBACK_RATIO", 1000)
        self.report = self.outer.enter_context(torchsan.watch()) if is_watched else None
        self.block.enter_context(torchsan.protect())
        self.world = World()

    def both(self, method, *args):
        expected = reference_thread.submit(under_oracle, method, self.reference, *args).result()
        actual = attempt(method, self.world, *args)
        if isinstance(expected, tuple):
            assert isinstance(actual, tuple), actual
            torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-9, equal_nan=True)
        else:
            assert actual == expected

    @rule(name=st.sampled_from(list(VIEWS)), which=recent, n=numbers)
    def view(self, name, which, n):
        self.both(World.view, name, which, n)

    @rule(name=st.sampled_from(list(SAVES)), which=recent)
    def save(self, name, which):
        self.both(World.save, name, which)

    @rule(name=st.sampled_from(list(WRITES)), which=recent, n=numbers)
    def write(self, name, which, n):
        self.both(World.write, name, which, n)

    @rule(view=st.sampled_from(list(VIEWS)), name=st.sampled_from(list(WRITES)), which=recent, n=numbers)
    def save_then_write_a_part(self, view, name, which, n):
        self.both(World.save, "operand", which)
        self.both(World.view, view, which, n)
        self.both(World.write, name, 0, n)

    @rule(which=numbers)
    def drop_a_graph(self, which):
        self.both(World.drop, which)

    @rule(order=st.sampled_from([1, 1, 2]))
    def backward(self, order):
        self.second_derivatives += order == 2
        # Each is differentiated by the next, so the graph grows several times over, under the oracle too.
        self.both(World.derivatives, order if self.second_derivatives <= 4 and len(self.world.terms) < 12 else 1)

    @rule(name=st.sampled_from(["data", "numpy", "out"]), which=recent, n=numbers)
    def write_between_blocks(self, name, which, n):
        self.block.close()
        self.both(World.write, name, which, n)
        self.block.enter_context(torchsan.protect())

    def teardown(self):
        if hasattr(self, "world"):
            with self.outer, self.block:
                self.both(World.derivatives, 2)
                self.block.close()
                self.both(World.derivatives, 1)
            assert not (self.report and self.report.faults)


@pytest.mark.leaks_a_graph  # as plain PyTorch does where a tensor is written from a product of itself
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("start", "programs"), [(0, 60), *(pytest.param(at, 500, marks=pytest.mark.exhaustive) for at in range(1, 41))]
)
def test_first_and_second_derivatives_agree_with_the_oracle(start, programs):
    """The 20,000 programs come in 40 parts, since Hypothesis slows down as one search grows."""
    machine = seed(start)(lambda: Programs())
    run_state_machine_as_test(machine, settings=settings(max_examples=programs, stateful_step_count=14))
