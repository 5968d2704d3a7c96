import contextlib
import ctypes
import functools
import gc
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.oracle import cloning_every_save
from torch import nn
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import torchsan
from torchsan.trace import tracer


def gradients(program, context, *, backward_inside, device="cpu"):
    torch.manual_seed(0)
    w = torch.randn(24, 40, device=device, requires_grad=True)
    with context:
        loss = program(w)
        if backward_inside:
            loss.backward()
    if not backward_inside:
        loss.backward()
    return w.grad


def assert_right(program, reference=None, device="cpu"):
    """As the oracle or an out-of-place version has it, with backward in or after the block."""
    context = contextlib.nullcontext() if reference else cloning_every_save()
    expected = gradients(reference or program, context, backward_inside=True, device=device)
    for inside in (True, False):
        actual = gradients(program, torchsan.protect(), backward_inside=inside, device=device)
        torch.testing.assert_close(actual, expected)


def test_a_write_at_an_offset(device):
    w = torch.zeros(1, 2, device=device, requires_grad=True)
    with torchsan.protect():
        y = w.exp()
        y[:, 1:2] += 5
    y.sum().backward()
    assert w.grad.tolist() == [[1, 1]]


def test_finite_differences_agree_to_second_order(device):
    @torchsan.protect()
    def function(x):
        y = x.tanh()
        y[1:, ::2] *= y[:1, ::2].clone()
        y[[0, 2]] += x[:2].sin()
        return y.mul_(y.clone())

    x = torch.randn(3, 4, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(function, x)
    assert torch.autograd.gradgradcheck(function, x)


def fused_step(y):
    weight = nn.Parameter(y.detach())
    weight.grad = torch.ones_like(y)
    torch.optim.Adam([weight], lr=0.5, fused=True).step()


def unscale(y):
    torch._amp_foreach_non_finite_check_and_unscale_([y.detach()], y.new_zeros(1), y.new_tensor(0.5))


class Shards(torch.Tensor):
    """A wrapper that keeps its data where no attribute shows it."""

    @staticmethod
    def __new__(cls, data, is_hidden):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, data.shape, dtype=data.dtype, device=data.device)
        wrapper.shards = types.SimpleNamespace(pop=lambda: data) if is_hidden else [data]
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, func, kinds, args=(), kwargs=None):
        func(args[0].shards.pop(), *args[1:], **(kwargs or {}))
        return args[0]


WRITES = {
    "view of a view": lambda y: y.t()[3:9].diagonal().zero_(),
    "another dtype": lambda y: y.detach().view(torch.int16)[2, 5:9].zero_(),
    "complex view": lambda y: torch.view_as_complex(y.detach().view(24, 20, 2)).conj()[3].mul_(2j),
    "mask": lambda y: y.__setitem__(y > 1, 0.0),
    "two indices": lambda y: y.__setitem__(([1, 1, 5], [2, 2, -1]), 3.0),
    "negative rows": lambda y: y.index_fill_(0, torch.tensor([-1, 2], device=y.device), 0.0),
    "out": lambda y: torch.neg(y.detach()[0], out=y.detach()[5]),
    "out, empty": lambda y: torch.neg(y.detach()[0].clone(), out=y.detach()[7:7].view(-1)),
    "out, resized": lambda y: torch.neg(y.detach()[:3].clone(), out=y.detach()[7]),
    "out, tuple": lambda y: torch.aminmax(y.detach()[5:].clone(), dim=0, out=(y.detach()[0], y.detach()[1])),
    "foreach": lambda y: torch._foreach_mul_([y.detach()[1], y.detach()[4]], 3.0),
    "fused optimizer": fused_step,
    "amp": unscale,
    "data": lambda y: y.data[2].zero_(),
    "data =": lambda y: (setattr(y, "data", torch.zeros_like(y)), y.add_(1)),
    "storage": lambda y: y.untyped_storage().fill_(0),
    "storage slice": lambda y: y.untyped_storage()[16:64].fill_(0),
    "byteswap": lambda y: y.untyped_storage().byteswap(y.dtype),
    "storage copy": lambda y: y.untyped_storage().copy_(torch.zeros_like(y).untyped_storage()),
    "dlpack": lambda y: torch.from_dlpack(y.detach())[3].zero_(),
    "capsule": lambda y: torch.from_dlpack(torch.utils.dlpack.to_dlpack(y.detach()))[3].zero_(),
    "batch norm": lambda y: F.batch_norm(y.detach()[2:].clone(), y.detach()[0], y.detach()[1], training=True),
    "embedding": lambda y: F.embedding(torch.tensor([1], device=y.device), y.detach(), max_norm=0.1),
    "squeeze_": lambda y: y.unsqueeze_(0).squeeze_().add_(1),
    "t_": lambda y: y.t_()[3].zero_(),
    "resize_": lambda y: y.detach().resize_(5000).zero_(),
    "set_": lambda y: y.detach().set_(torch.ones(3, device=y.device)).zero_(),
    "inference mode": torch.inference_mode()(lambda y: y[1].zero_()),
    "vmap": lambda y: torch.vmap(lambda row: row[2:].mul_(2))(y),
    "torchscript": lambda y: torch.jit.CompilationUnit("def f(x):\n    return x[1].zero_()\n").f(y),
    "thread": lambda y: (worker := threading.Thread(target=y.data[1].zero_), worker.start(), worker.join()),
    "add_n": lambda y: torchsan.add_n([y.detach(), torch.ones_like(y)], out=y.detach()),
    "wrapped in a subclass": lambda y: TwoTensor(y.data, y.data.clone()).mul_(2),
    "wrapped in a subclass's list": lambda y: Shards(y.detach(), is_hidden=False).mul_(2),
    "wrapped in sparse": pytest.param(
        lambda y: torch.sparse_coo_tensor(
            torch.arange(40, device=y.device)[None], y.detach()[0], (40,), is_coalesced=True
        ).neg_(),
        marks=pytest.mark.simcuda_lacks("sparse tensors"),
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_each_way_to_write(write, device):
    def program(w):
        y = w.exp()
        loss = y.sin().sum()
        before = y.detach().clone()
        alias = y.data
        write(y)
        program.changed = not torch.equal(alias, before) or y._version > 0
        return loss

    assert_right(program, lambda w: w.exp().sin().sum(), device)
    assert program.changed


@pytest.mark.parametrize("when", ["before the block", "before the save", "after the save"])
def test_numpy_aliases(when):
    x = torch.arange(4.0)
    array = x.numpy() if when == "before the block" else None
    w = torch.ones(4, requires_grad=True)
    with torchsan.protect():
        array = x.numpy() if when == "before the save" else array
        loss = (w * x).sum()
        array = np.asarray(x) if when == "after the save" else array
        array[1:] = -1
        loss.backward()
    assert w.grad.tolist() == [0, 1, 2, 3]


def test_a_numpy_buffer_that_is_refilled_for_each_term():
    array, w = np.zeros(2, np.float32), torch.ones(2, requires_grad=True)
    with torchsan.protect():
        loss = 0
        for value in (1, 1, 5):
            array[:] = value
            loss = loss + (w * torch.from_numpy(array)).sum()
    loss.backward()
    assert w.grad.tolist() == [7, 7]


@pytest.mark.parametrize("steps", [3, 40])
def test_saves_that_outlive_the_block_are_safe_from_unversioned_writes(steps, device):
    w = nn.Parameter(torch.ones(300, device=device))
    buffer = torch.zeros(40, 300, device=device)
    with torchsan.protect():
        loss = (w * w).sum()
        for step in range(steps):
            buffer[step] = 1
            loss = loss + (buffer @ w).sum()
    buffer.data.fill_(100)
    w.grad = torch.ones_like(w)
    torch.optim.Adam([w], lr=5, fused=True).step()
    (gradient,) = torch.autograd.grad(loss, w)
    assert gradient.unique().tolist() == [2 + steps * (steps + 1) / 2]


def test_operators_that_fill_what_they_have_saved(device):
    def program(w):
        norm = nn.BatchNorm1d(40, device=device)
        return (F.rrelu(w, training=True) + norm(w).sin() + norm.eval()(w * 2) + norm.train()(w.exp()).cos()).sum()

    def reference(w):
        norm = nn.BatchNorm1d(40, device=device)
        total = F.rrelu(w, training=True) + norm(w).sin()
        total = total + F.batch_norm(w * 2, norm.running_mean.clone(), norm.running_var.clone())
        return (total + norm(w.exp()).cos()).sum()

    assert_right(program, reference, device)


def test_an_operand_that_is_also_the_target():
    assert_right(lambda w: (h := w * 1).mul_(h).sum(), lambda w: (w * w).sum())


def test_backward_twice_with_writes_between():
    w = torch.randn(30, 30, requires_grad=True)
    with torchsan.protect():
        y = w.exp()
        loss = y.sum()
        for row in range(3):
            y[row] = 0
            assert torch.equal(torch.autograd.grad(loss, w, retain_graph=True)[0], w.exp())


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)


class Spoiler(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x / 2

    @staticmethod
    def backward(ctx, grad):
        return ctx.saved_tensors[0].mul_(grad).mul_(2) / 2


def test_a_backward_that_writes_to_what_it_saved():
    def program(w):
        h = w * 1
        loss = h.sin().sum() + Spoiler.apply(h).sum() * 3 + Spoiler.apply(h).sum()
        h[0] = 0
        return loss

    assert_right(program, lambda w: w.sin().sum() + (w * w).sum() * 2)


@pytest.mark.parametrize("inside", [True, False])
def test_a_custom_function_gets_its_own_parameter_back(inside):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, weight):
            ctx.save_for_backward(None, weight)
            return weight * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[1].factor

    weight = nn.Parameter(torch.ones(1))
    weight.factor = 7
    with torchsan.protect():
        loss = Scale.apply(weight).sum()
        if inside:
            loss.backward()
    if not inside:
        loss.backward()
    assert weight.grad.item() == 7


def spoilt(w):
    y = w.sigmoid()
    z = y @ y.t()
    y[2:5] *= 3
    return (z.tanh() @ y).sin()


def unspoilt(w):
    y = w.sigmoid()
    z = y @ y.t()
    return (z.tanh() @ torch.cat([y[:2], y[2:5] * 3, y[5:]])).sin()


@pytest.mark.parametrize("inner", [None, True, False])
@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(reentrant, inner, device):
    calls = []

    def region(w):
        calls.append(1)
        return spoilt(w) if inner is None else checkpoint(spoilt, w * 1, use_reentrant=inner)

    def program(w):
        h = w * 1
        loss = checkpoint(region, h, use_reentrant=reentrant).sum()
        h.data[0] = 9
        return loss

    assert_right(program, lambda w: unspoilt(w).sum(), device)
    assert len(calls) == 4  # it was computed again


def test_protect_inside_a_checkpointed_function():
    w = torch.randn(24, 40, requires_grad=True)
    (gradient,) = torch.autograd.grad(checkpoint(torchsan.protect()(spoilt), w, use_reentrant=False).cos().sum(), w)
    torch.testing.assert_close(gradient, torch.autograd.grad(unspoilt(w).cos().sum(), w)[0])


@pytest.mark.parametrize("inside", [True, False])
def test_a_weight_that_changes_before_recomputation(inside):
    layer, x = nn.Linear(4, 4), torch.randn(3, 4, requires_grad=True)
    with contextlib.ExitStack() as block:
        block.enter_context(torchsan.protect())
        loss = checkpoint(lambda x: layer(x).tanh(), x, use_reentrant=False).sum()
        if not inside:
            block.close()
        expected = torch.autograd.grad(layer(x).tanh().sum(), (x, layer.weight))
        layer.weight.data.mul_(2)
        torch.testing.assert_close(torch.autograd.grad(loss, (x, layer.weight)), expected)


def test_batch_norm_in_a_checkpointed_function_used_twice():
    def program(w, wrap=lambda f, x: checkpoint(f, x, use_reentrant=False)):
        norm = nn.BatchNorm1d(40)
        return (wrap(norm, w) * wrap(norm, w.exp())).sin().sum()

    assert_right(program, lambda w: program(w, lambda f, x: f(x)))


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize("unpack", [lambda box: box[0], lambda box: box[0].clone()], ids=["alias", "lazy copy"])
def test_the_users_own_hooks_still_run(ours_first, unpack):
    packed = []
    theirs = torch.autograd.graph.saved_tensors_hooks(lambda t: packed.append(t.shape) or [t.detach()], unpack)
    w = torch.randn(24, 40, requires_grad=True)
    with contextlib.ExitStack() as stack:
        for context in (torchsan.protect(), theirs) if ours_first else (theirs, torchsan.protect()):
            stack.enter_context(context)
        loss = spoilt(w).sum()
    assert len(packed) >= 6
    torch.testing.assert_close(torch.autograd.grad(loss, w), torch.autograd.grad(unspoilt(w).sum(), w))


def test_autocast(device):
    def program(w):
        with torch.autocast(device.type, dtype=torch.bfloat16):
            y = (w @ w.t()).tanh()
            y[:, 3] += 1
            y[[0, 1]] = 0.5
            return (y @ w).float().sum()

    assert_right(program, device=device)


def test_nesting_and_the_decorator():
    def program(w):
        with torchsan.protect():
            y = torchsan.protect()(torch.exp)(w)
        y.data[0] = 0
        return y.sum()

    assert_right(program, lambda w: w.exp().sum())


def test_a_decorated_generator_protects_only_itself():
    @torchsan.protect()
    def terms(w):
        y = w.exp()
        y += yield
        yield y.sum()

    w = torch.zeros(2, requires_grad=True)
    generator = terms(w)
    next(generator)
    with pytest.raises(RuntimeError, match="inplace"):
        w.exp().add_(1).sum().backward()
    generator.send(4).backward()
    assert w.grad.tolist() == [1, 1]


def test_the_decorator_without_parentheses_is_explained():
    with pytest.raises(TypeError, match=r"@torchsan.protect\(\)"):
        torchsan.protect(len)


def test_func_transforms():
    def loss(x):
        return x.sin().sum() * x.square().sum()

    x = torch.randn(3, 4)
    transforms = [torch.func.grad, torch.func.jacrev, torch.func.hessian, lambda f: torch.vmap(torch.func.grad(f))]
    expected = [transform(loss)(x) for transform in transforms]
    with torchsan.protect():
        actual = [transform(loss)(x) for transform in transforms]
        w = torch.zeros(1, requires_grad=True)
        w.exp().add_(1).backward()  # and protection goes on afterwards
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    torch.testing.assert_close(torch.func.grad(torchsan.protect()(loss))(x), expected[0])


def test_a_write_that_was_not_seen_is_refused():
    w, saved, go, done = torch.ones(400, requires_grad=True), [], threading.Event(), threading.Event()
    worker = threading.Thread(target=lambda: (go.wait(), saved[0].add_(1), done.set()))
    worker.start()  # before the block, so its writes are not heard
    with torchsan.protect():
        y = w.exp()
        saved.append(y.detach())
        y.data[0] = 0  # a write that we do see, and that must not excuse the other
        go.set()
        done.wait()
    with pytest.raises(RuntimeError, match=r"test_protect.py:\d+ .* did not see"):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_large_resized_out_argument_is_refused():
    w = torch.ones(2**19, requires_grad=True)
    with torchsan.protect():
        y = w.exp()
        torch.zeros(100, out=y.detach()[:3])
        with pytest.raises(RuntimeError, match="resized"):
            y.sum().backward()


@pytest.mark.parametrize("refill", ["same", "other", None])
def test_a_storage_that_is_freed_and_refilled(refill):
    shard, w = torch.arange(50.0), torch.ones(50, requires_grad=True)
    full = shard.clone()
    with torchsan.protect():
        loss = (w * full).sum()
        full.untyped_storage().resize_(0)
        if refill:
            full.untyped_storage().resize_(shard.nbytes)
            full.data.copy_(shard if refill == "same" else shard.flip(0))
        with contextlib.nullcontext() if refill == "same" else pytest.raises(RuntimeError, match="refilled"):
            loss.backward()
            assert torch.equal(w.grad, shard)


def test_an_operator_defined_inside_the_block():
    w = torch.zeros(3, requires_grad=True)
    with torchsan.protect():

        @torch.library.custom_op("torchsan_tests::erase", mutates_args=["x"])
        def erase(x: torch.Tensor) -> None:
            ctypes.memset(x.data_ptr(), 0, x.nbytes)

        y = w.exp()
        erase(y.detach())
        y.sum().backward()
    assert y.tolist() == [0, 0, 0]
    assert w.grad.tolist() == [1, 1, 1]


def test_sparse_saves_are_kept():
    matrix, w = torch.eye(3).to_sparse(), torch.ones(3, 1, requires_grad=True)
    with torchsan.protect():
        loss = torch.sparse.mm(matrix, w).sum()
        matrix._values().mul_(5)
    loss.backward()
    assert w.grad.flatten().tolist() == [1, 1, 1]


@pytest.mark.parametrize("runs_backward", [True, False])
@pytest.mark.parametrize("context", [torchsan.protect, torchsan.watch])
def test_nothing_outlives_the_graph_even_without_the_collector(context, runs_backward):
    def count():
        return sum(isinstance(each, torch.Tensor) for each in gc.get_objects() if type(each) is torch.Tensor)

    def step():
        w = torch.randn(64, 64, requires_grad=True)
        y = w.exp()
        z = Exp.apply(y.sin().relu_())
        y.data[3] = y.data[3].clone()
        z.data[:] = z.data.clone()
        if runs_backward:
            z.sum().backward()
        return [weakref.ref(each.untyped_storage()) for each in (w, y, z)]

    gc.collect()
    gc.disable()
    try:
        with context():
            step()
            before = count()
            storages = step()
            assert [each() for each in storages] == [None] * 3
            assert count() == before
    finally:
        gc.enable()


def test_an_exception_leaves_the_block_cleanly():
    with pytest.raises(KeyError), torchsan.protect():
        raise KeyError
    with pytest.raises(RuntimeError, match="inplace"):
        torch.ones(1, requires_grad=True).exp().add_(1).backward()


def test_a_block_goes_on_when_one_that_it_overlaps_has_ended():
    def task(w):
        with torchsan.protect():
            yield
            y = w.exp()
            y.data.zero_()
            yield torch.autograd.grad(y.sum(), w)[0].item()

    first, second = (task(torch.zeros(1, requires_grad=True)) for _ in range(2))
    next(first), next(second)
    assert list(first) == list(second) == [1]


def test_a_buffer_loop_that_never_runs_backward_is_freed():
    w = torch.ones(8, 8, requires_grad=True)
    with torchsan.protect():
        buffer = torch.zeros(4, 8)
        for step in range(1, 4):
            buffer[step] = (buffer[:step] @ w).sum(0).tanh()
        storage = weakref.ref(buffer.untyped_storage())
        del buffer
        assert storage() is None


@pytest.mark.parametrize("move", [lambda x, new: setattr(x, "data", new), torch.Tensor.set_])
def test_a_tensor_that_moved_to_another_storage_still_shares_its_version(move):
    def program(w):
        old = torch.ones(24, 40)
        moved = old.detach()
        move(moved, torch.ones(24, 40))
        loss = (w * old).sum() + (w * moved[:1]).sum()
        moved[5].add_(1), old[:0].add_(1), Double.apply(moved)
        return loss

    assert_right(program)


def test_an_overwritten_tangent_is_refused():
    w = torch.ones(2, requires_grad=True)
    with torchsan.protect(), forward_ad.dual_level():
        y = forward_ad.make_dual(w, torch.ones(2)).exp()
        (gradient,) = torch.autograd.grad(y.sum(), w, retain_graph=True)
        assert torch.equal(forward_ad.unpack_dual(gradient).tangent, w.exp())
        with pytest.raises(RuntimeError, match="tangent"):
            y.mul_(3).sum().backward()


def test_a_backward_after_the_block_that_writes_to_what_only_the_graph_has():
    assert_right(lambda w: Spoiler.apply(w.exp()).sum(), lambda w: (w.exp() ** 2 / 2).sum())


def test_undoing_is_allowed_in_deterministic_mode():
    def program(w):
        y = w.exp()
        y.detach().put_(torch.tensor([3, -1]), torch.ones(2), accumulate=True)
        return y.sum()

    torch.use_deterministic_algorithms(True)
    try:
        assert_right(program)
    finally:
        torch.use_deterministic_algorithms(False)


def test_padded_strides_are_kept():
    w, bias = torch.ones(4, 5, requires_grad=True), torch.ones(4, 8)[:, :5]
    with torchsan.protect():
        product = w * bias
    assert product.grad_fn._saved_other.stride() == (8, 1)


def test_selective_checkpointing():
    policy = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    assert_right(
        lambda w: checkpoint(spoilt, w, use_reentrant=False, context_fn=policy).sum(), lambda w: unspoilt(w).sum()
    )


def test_recomputation_from_a_changed_keyword_argument():
    w, bias = torch.ones(3, requires_grad=True), torch.ones(3)
    with torchsan.protect():
        y = checkpoint(lambda x, bias: (x + bias).sin(), w, bias=bias, use_reentrant=False)
    bias += 1
    torch.testing.assert_close(torch.autograd.grad(y.sum(), w)[0], (w + 1).cos())


def test_recomputation_from_a_replaced_attribute_is_refused():
    w, state = torch.ones(3, requires_grad=True), types.SimpleNamespace(bias=torch.ones(3))
    with torchsan.protect(), pytest.raises(RuntimeError, match=r"got other values.*take that copy as an argument"):
        y = checkpoint(lambda x: (x + state.bias).sin(), w, use_reentrant=False)
        state.bias = state.bias + 1
        y.sum().backward()


def test_recomputation_of_dropout_and_an_lstm_is_not_refused():
    def program(w, wrap=lambda f, x: checkpoint(f, x, use_reentrant=False)):
        lstm = nn.LSTM(40, 8, num_layers=2, dropout=0.5)
        return wrap(lambda x: F.rrelu(lstm(F.dropout(x))[0], training=True).sin(), w).sum()

    assert_right(program, lambda w: program(w, lambda f, x: f(x)))


def test_a_reentrant_function_that_changes_its_input_is_refused():
    w = torch.ones(3, requires_grad=True)
    with torchsan.protect(), pytest.raises(RuntimeError, match="one of its inputs"):
        checkpoint(lambda x, b: (x * b.mul_(2)).sin(), w, torch.ones(3), use_reentrant=True).sum().backward()


def test_an_operator_fills_the_copy_that_the_users_hooks_were_given():
    def program(w):
        with torch.autograd.graph.save_on_cpu():
            return F.rrelu(w, training=True).sum()

    assert_right(program, program)


def test_a_custom_function_gets_the_class_and_attributes_of_its_input():
    class Tagged(torch.Tensor):
        pass

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return grad * x.factor * (type(x) is Tagged)

    w = torch.ones(1, requires_grad=True)
    with torchsan.protect():
        x = (w * 1).as_subclass(Tagged)
        x.factor = 3
        Scale.apply(x).sum().backward()
    assert w.grad.item() == 3


def test_recomputation_from_a_weight_with_new_data_is_refused():
    x, w = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    with torchsan.protect(), pytest.raises(RuntimeError, match="not one of its positional inputs"):
        loss = checkpoint(lambda x: x * w, x, use_reentrant=False).sum()
        w.data = w.data * 2
        loss.backward()


@pytest.mark.leaks_a_graph
def test_a_vectorised_forward_over_reverse_hessian():
    def hessian():
        options = {"vectorize": True, "outer_jacobian_strategy": "forward-mode"}
        return torch.autograd.functional.hessian(lambda x: x.exp().sin().sum(), torch.arange(3.0), **options)

    assert torch.equal(torchsan.protect()(hessian)(), hessian())


def test_recomputation_from_inputs_that_were_one_tensor_is_refused():
    h = torch.ones(3, requires_grad=True) * 1
    with torchsan.protect(), pytest.raises(RuntimeError, match="got other values"):
        checkpoint(lambda x, same: (x.mul_(2) + same).sin(), h, h, use_reentrant=False).sum().backward()


def write_when_read(y, read=torch.Tensor.sum):
    class Scaled(Shards):  # defined inside the block, as under `torchsan run`
        @classmethod
        def __torch_dispatch__(cls, func, kinds, args=(), kwargs=None):
            return func(args[0].shards.pop().mul_(2), *args[1:])

    read(Scaled(y, is_hidden=True))


def write_when_measured(y):
    write_when_read(y, torch.norm)  # which computes in another way under a dispatch mode


class Zeroing(TorchDispatchMode):
    def __init__(self, victim):
        super().__init__()
        self.victim = victim

    def __torch_dispatch__(self, func, kinds, args=(), kwargs=None):
        self.victim.zero_()
        return func(*args, **(kwargs or {}))


def write_in_a_mode(y):
    with Zeroing(y):
        torch.ones(1)


def overwriting_a_saved_result(write):
    def program(w):
        y = w.exp()
        loss = y.sum()
        write(y.detach())
        assert not torch.equal(y, w.exp())
        return loss

    return program


@pytest.mark.parametrize("write", [lambda y: Shards(y, is_hidden=True).mul_(2), write_when_read, write_in_a_mode])
def test_a_write_inside_a_dispatch_handler_which_moves_no_version(write):
    program = overwriting_a_saved_result(write)
    handlers = [vars(each)["__torch_dispatch__"] for each in (Shards, Zeroing)]
    assert_right(program)
    assert handlers == [vars(each)["__torch_dispatch__"] for each in (Shards, Zeroing)]


def write_in_a_pack_hook(y):
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: (y.data.add_(1), saved)[1], lambda saved: saved):
        torch.ones(2, requires_grad=True).norm()


@pytest.mark.parametrize("write", [write_when_read, write_when_measured, write_in_a_mode, write_in_a_pack_hook])
def test_a_write_from_inside_a_call_that_only_reads_while_calls_are_traced_too(write):
    program = overwriting_a_saved_result(write)
    with torchsan.watch():
        actual = gradients(program, torchsan.protect(), backward_inside=True)
    torch.testing.assert_close(actual, gradients(program, cloning_every_save(), backward_inside=True))


def test_a_hook_of_a_node_that_computes_otherwise_under_a_mode_is_traced():
    def program(w):
        y = w[0].exp()
        product = y[:3].clone().prod()
        product.grad_fn.register_hook(lambda *_: y.data.zero_().grad)
        return product

    assert_right(program)


def test_the_backward_of_cond_which_is_traced_on_fake_tensors():
    if tracer.current().name == "portable" and not hasattr(TorchDispatchMode, "supports_higher_order_operators"):
        pytest.skip("this PyTorch lets no mode pass `torch.cond` on")
    w = torch.zeros(2, requires_grad=True)
    with torchsan.protect():
        torch.cond(w.sum() >= 0, lambda w: w.sin(), lambda w: w.cos(), (w,)).sum().backward()
    assert w.grad.tolist() == [1, 1]
