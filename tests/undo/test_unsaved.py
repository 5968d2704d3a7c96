"""Tensors that backward uses although autograd never saved them: those of a checkpoint, and those on a `ctx`."""

import contextlib
import dataclasses
import gc
import linecache
import types
import weakref

import pytest
import torch
import torch.nn.functional as F
from support.memory import peak_bytes
from torch import nn
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint

import torchsan


def layer(x, shift):
    return (x + shift.clone()).tanh()


class Shifted(nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.shift = shift

    def forward(self, x):
        return layer(x, self.shift)


@dataclasses.dataclass
class Box:
    shift: torch.Tensor


@dataclasses.dataclass(slots=True)
class SlottedBox:
    shift: torch.Tensor


def keeping(keep, find):
    """`layer` as a custom Function, which keeps its shift on the ctx in this way."""

    class Layer(Function):
        @staticmethod
        def forward(ctx, x, shift):
            ctx.save_for_backward(x)
            ctx.kept = keep(shift)
            return layer(x, shift)

        @staticmethod
        def backward(ctx, grad):
            return grad * (1 - layer(*ctx.saved_tensors, find(ctx.kept)) ** 2), None

    return Layer.apply


class WithSetup(Function):
    @staticmethod
    def forward(x, shift):
        return layer(x, shift)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.x, ctx.shift = inputs

    @staticmethod
    def backward(ctx, grad):
        return grad * (1 - layer(ctx.x, ctx.shift) ** 2), None


class InPlace(Function):
    @staticmethod
    def forward(ctx, x, shift):
        ctx.x, ctx.shift = x.clone(), shift
        ctx.mark_dirty(x)
        return x.add_(shift).tanh_()

    backward = WithSetup.backward


def checkpoints(reentrant):
    def run(function, *args, **kwargs):
        return checkpoint(function, *args, use_reentrant=reentrant, **kwargs)

    def nested(x, shift, inner):
        return run(lambda x: checkpoint(lambda x: layer(x, shift), x * 1, use_reentrant=inner), x)

    ways = {
        "closure": lambda x, shift: run(lambda x: layer(x, shift), x),
        "list": lambda x, shift: run(lambda x, shifts: layer(x, shifts[0]), x, [shift]),
        "dict": lambda x, shift: run(lambda x, shifts: layer(x, shifts["a"]), x, {"a": shift}),
        "attribute": lambda x, shift: run(Shifted(shift), x),
        "view": lambda x, shift: run(lambda x: layer(x, shift[None].expand(2, 3)[1]), x),
        "indexed": lambda x, shift: run(lambda x: layer(x, shift[torch.arange(3)]), x),
        "added in place": lambda x, shift: run(lambda x: x.clone().add_(shift).tanh(), x),
        "number": lambda x, shift: run(lambda x: (x + shift[1].item()).tanh(), x),
        "around a reentrant one": lambda x, shift: nested(x, shift, True),
        "around another": lambda x, shift: nested(x, shift, False),
    }
    if reentrant:
        ways["on a ctx inside"] = lambda x, shift: run(lambda x: WithSetup.apply(x, shift * 1), x)
    else:
        ways["keyword"] = lambda x, shift: run(layer, x, shift=shift)
    return {f"{name}, {reentrant=}": way for name, way in ways.items()}


CHECKPOINTS = checkpoints(False) | checkpoints(True)
FUNCTIONS = {
    "ctx": keeping(lambda shift: shift, lambda kept: kept),
    "ctx, detached": keeping(torch.Tensor.detach, lambda kept: kept[:]),
    "ctx, containers": keeping(lambda shift: {"a": [1, (shift,)]}, lambda kept: kept["a"][1][0]),
    "ctx, dataclass": keeping(Box, lambda kept: kept.shift),
    "ctx, slots": keeping(SlottedBox, lambda kept: kept.shift),
    "ctx, requires_grad_": keeping(lambda shift: shift, lambda kept: kept.detach().requires_grad_()),
    "ctx, namespace": keeping(lambda shift: types.SimpleNamespace(shift=shift), lambda kept: kept.shift),
    "ctx, module": keeping(Shifted, lambda kept: kept.shift),
    "ctx, submodule": keeping(lambda shift: nn.Sequential(Shifted(shift)), lambda kept: kept[0].shift),
    "setup_context": WithSetup.apply,
    "dirty view": lambda x, shift: InPlace.apply(x.clone()[:], shift),
}
WAYS = CHECKPOINTS | FUNCTIONS
WRITES = {
    "counted": lambda shift: shift.add_(1),
    "data": lambda shift: shift.data[1:].fill_(2),
}
pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs")


def gradient(way, write, block=contextlib.nullcontext, *, inside=True, device="cpu"):
    x, shift = torch.ones(3, device=device, requires_grad=True), torch.full((3,), 0.25, device=device)
    with block() as gradient.report:
        loss = way(x, shift).sum()
        if inside:
            write(shift)
            loss.backward()
    if not inside:
        write(shift)
        loss.backward()
    return x.grad


def text_at(location):
    return linecache.getline(location.path, location.line)[location.column - 1 : location.end_column - 1]


def assert_close_to_plain(actual):
    x = torch.ones_like(actual, requires_grad=True)
    torch.testing.assert_close(actual, torch.autograd.grad((x + 0.25).tanh().sum(), x)[0])


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_write_is_named(way, write, device):
    wrong = gradient(way, write, device=device)
    assert not torch.allclose(wrong, gradient(layer, id, device=device))
    assert torch.equal(gradient(way, write, torchsan.watch, device=device), wrong)
    [finding] = gradient.report.findings
    assert (finding.kind, finding.location.line) == ("untracked-write", write.__code__.co_firstlineno)
    assert gradient.report.faults == []


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("name", WAYS)
def test_protect_restores_it_or_refuses(name, inside, device):
    is_nested = name.startswith("around") and name.endswith("reentrant=True")
    is_late_buffer = name in FUNCTIONS and not inside
    cure = r"checkpoint\(function, x, tensor.clone" if is_nested else r"Keep a `.clone\(\)` of the tensor in `ctx"
    with pytest.raises(RuntimeError, match=cure) if is_nested or is_late_buffer else contextlib.nullcontext():
        assert_close_to_plain(gradient(WAYS[name], WRITES["data"], torchsan.protect, inside=inside, device=device))


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_write_of_equal_values_or_none_is_fine(way, device):
    for write in id, lambda shift: shift.mul_(1):
        assert_close_to_plain(gradient(way, write, torchsan.watch, device=device))
        assert (gradient.report.findings, gradient.report.faults) == ([], [])
        for inside in True, False:
            assert_close_to_plain(gradient(way, write, torchsan.protect, inside=inside, device=device))


CURED = {
    "checkpoint": lambda x, shift: checkpoint(layer, x, shift.clone(), use_reentrant=False),
    "reentrant": lambda x, shift: checkpoint(layer, x, shift.clone(), use_reentrant=True),
    "ctx": keeping(torch.clone, lambda kept: kept),
}


@pytest.mark.parametrize("block", [contextlib.nullcontext, torchsan.watch, torchsan.protect])
@pytest.mark.parametrize("way", CURED.values(), ids=CURED)
def test_the_advice_cures_it(way, block):
    assert_close_to_plain(gradient(way, WRITES["counted"], block))
    assert gradient.report is None or gradient.report.findings == []


def assign_data(shift):
    shift.data = shift + 1


def through_numpy(shift):
    shift.numpy()[1] = 5


@pytest.mark.parametrize("write", [assign_data, through_numpy])
@pytest.mark.parametrize("name", ["closure, reentrant=False", "closure, reentrant=True", "ctx"])
def test_writes_that_bypass_the_dispatcher(name, write):
    gradient(WAYS[name], write, torchsan.watch)
    [finding] = gradient.report.findings
    assert finding.location.line == write.__code__.co_firstlineno + 1
    for inside in True, False:
        is_refused = write is assign_data if inside else name == "ctx"
        with pytest.raises(RuntimeError, match="cannot restore") if is_refused else contextlib.nullcontext():
            assert_close_to_plain(gradient(WAYS[name], write, torchsan.protect, inside=inside))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_sparse_tensor_in_a_closure(reentrant):
    def way(x, shift):
        matrix = torch.sparse_coo_tensor(torch.arange(3).expand(2, 3), shift, (3, 3), check_invariants=True)
        return checkpoint(lambda x: (matrix @ x[:, None]).tanh(), x, use_reentrant=reentrant)

    gradient(way, WRITES["counted"], torchsan.watch)
    assert [text_at(each.location) for each in gradient.report.findings] == ["shift.add_(1)"]
    with pytest.raises(RuntimeError, match="cannot restore"):
        gradient(way, WRITES["counted"], torchsan.protect)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_tensor_in_a_closure_that_vmap_maps_over(reentrant):
    def way(x, shift):
        return checkpoint(lambda x: torch.vmap(layer)(x, shift), x, use_reentrant=reentrant)

    gradient(way, WRITES["counted"], torchsan.watch)
    assert [text_at(each.location) for each in gradient.report.findings] == ["shift.add_(1)"]
    assert_close_to_plain(gradient(way, id, torchsan.protect))
    with pytest.raises(RuntimeError, match="cannot restore"):
        gradient(way, WRITES["counted"], torchsan.protect)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_view_or_an_address_in_the_second_run_is_of_the_programs_own_tensor(reentrant):
    seen = []

    def way(x, shift):
        def function(x):
            seen.append((shift.detach(), shift.data, shift.float(), shift._typed_storage()._untyped_storage))
            return layer(x, shift)

        return checkpoint(function, x, use_reentrant=reentrant)

    assert_close_to_plain(gradient(way, WRITES["counted"], torchsan.protect))
    first, (*views, storage) = seen
    assert all(each is first[-1] for each in (storage, *(view.untyped_storage() for view in views)))


class Stateful(nn.Module):
    """Each call changes state that the gradient does not depend on."""

    def __init__(self):
        super().__init__()
        self.norm, self.instances = nn.BatchNorm1d(4), nn.InstanceNorm1d(4, track_running_stats=True)
        self.table = nn.Embedding(3, 4).requires_grad_(False)
        self.calls, self.average, self.peak = torch.zeros(()), torch.zeros(4), torch.zeros(())

    def forward(self, x):
        self.calls += 1
        with torch.no_grad():
            self.average.copy_(0.9 * self.average + 0.1 * x.mean(0))
            self.table.weight[2] += 1
        self.peak.copy_(torch.maximum(self.peak, x.max()).detach() + self.calls.item())  # its graph dies at once
        x = self.norm(x) + self.instances(x.t()[None])[0].t() + self.table(torch.tensor(0))
        return (x + torch.zeros_like(self.average)).type_as(self.average).tanh()


class Decoder(nn.Module):
    """Attends to a cache, whose later places are filled before backward."""

    def __init__(self, is_masked=False):
        super().__init__()
        self.keys, self.is_masked = torch.zeros(3, 4), is_masked

    def forward(self, x, at):
        self.keys[at] = x.detach().mean(0)
        if self.is_masked:
            return (x @ self.keys.t().clone()).masked_fill(torch.arange(3) > at, -torch.inf).logsumexp(1)
        return (x @ self.keys[: at + 1].t().clone()).logsumexp(1)


def unrolled(make, wrap, block):
    torch.manual_seed(0)
    module, x = make(), torch.randn(5, 4, requires_grad=True)
    with block() as report:
        steps = [(at,) if isinstance(module, Decoder) else () for at in range(3)]
        sum(wrap(module, x * (1 + step), *more).sin().sum() for step, more in enumerate(steps)).backward()
    assert report is None or (report.findings, report.faults) == ([], [])
    return x.grad


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    ("make", "block"),
    [
        *((make, block) for make in (Stateful, Decoder) for block in (torchsan.watch, torchsan.protect)),
        (lambda: Decoder(is_masked=True), torchsan.watch),
    ],
)
def test_state_that_a_checkpointed_module_keeps_is_no_finding(make, block, reentrant):
    actual = unrolled(make, lambda *args: checkpoint(*args, use_reentrant=reentrant), block)
    torch.testing.assert_close(actual, unrolled(make, lambda module, *args: module(*args), contextlib.nullcontext))


@pytest.mark.parametrize("reentrant", [False, True])
def test_spectral_norm_in_a_checkpoint_is_no_finding(reentrant):
    def make():
        return nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))

    unrolled(make, lambda *args: checkpoint(*args, use_reentrant=reentrant), torchsan.watch)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_function_that_changes_what_it_uses(reentrant):
    def program(x, scale):
        def function(x):
            scale.mul_(2)
            return (x * scale.clone()).tanh()

        return checkpoint(function, x, use_reentrant=reentrant)

    gradient(program, id, torchsan.watch)
    assert [text_at(each.location) for each in gradient.report.findings] == ["scale.mul_(2)"]
    with pytest.raises(RuntimeError, match="out of the function"):
        gradient(program, id, torchsan.protect)


LOOKUPS = {
    "index": lambda table, step: table[step],
    "slice": lambda table, step: table[..., step:][:1],
    "narrow": lambda table, step: table.narrow(0, step, 1),
    "embedding": lambda table, step: torch.embedding(table[:, None], step),
}


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
def test_a_step_that_selects_from_a_table(lookup, reentrant):
    def slope(block, *, counts_itself):
        x, table, step = torch.ones(1, requires_grad=True), torch.arange(5.0), torch.tensor(1)

        def function(x):
            return x * lookup(table, step.add_(1) if counts_itself else step)

        with block() as slope.report:
            loss = checkpoint(function, x, use_reentrant=reentrant)
            if not counts_itself:
                step.add_(1)
            loss.backward()
        return x.grad.item()

    for counts_itself, wrong in (False, 2), (True, 3):
        assert slope(torchsan.watch, counts_itself=counts_itself) == wrong
        assert [text_at(each.location) for each in slope.report.findings] == ["step.add_(1)"]
    assert slope(torchsan.protect, counts_itself=False) == 1
    with pytest.raises(RuntimeError, match="out of the function"):
        slope(torchsan.protect, counts_itself=True)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_shift_that_no_gradient_depends_on(reentrant):
    def way(x, shift):
        return checkpoint(lambda x: (x + 0.25).tanh() + shift, x, use_reentrant=reentrant)

    for block in torchsan.protect, torchsan.watch:
        assert_close_to_plain(gradient(way, WRITES["counted"], block))
    assert gradient.report.findings == []


def test_what_the_nodes_of_a_non_reentrant_checkpoint_keep_from_the_first_run():
    def function(x, shift):
        return WithSetup.apply(x, shift * 1) * (4 * shift[0].item())

    def way(x, shift):
        return checkpoint(lambda x: function(x.exp().log(), shift).mul(1), x, use_reentrant=False)

    assert_close_to_plain(gradient(way, WRITES["counted"], torchsan.watch))
    assert gradient.report.findings == []


def doubling(backward, *, uses_buffer=True):
    class Double(Function):
        @staticmethod
        def forward(ctx, x, buffer):
            ctx.buffer = buffer
            return x * 2 + buffer * 0 if uses_buffer else x * 2

        @staticmethod
        def backward(ctx, grad):
            return backward(ctx.buffer, grad), None

    return Double.apply


def handing_over(x, buffer):
    """One backward leaves a value in the buffer for the next."""
    return doubling(lambda buffer, grad: buffer.fill_(7).new_ones(3))(doubling(torch.mul)(x, buffer), buffer)


def refilling_a_part(buffer, grad):
    buffer[1] = 2
    return grad * buffer[:2].sum()


SHARED_ON_PURPOSE = {
    "not read": doubling(lambda buffer, grad: grad * 2),
    "only its shape": doubling(lambda buffer, grad: (grad * 2 + torch.zeros_like(buffer)).view_as(buffer)),
    "other elements": doubling(lambda buffer, grad: grad * buffer[:1]),
    "scratch space": doubling(lambda buffer, grad: torch.mul(grad, 2, out=buffer).clone()),
    "scratch space in a part": doubling(refilling_a_part),
    "statistics": doubling(lambda buffer, grad: (buffer.add_(grad.abs()), grad * 2)[1]),
    "set by a schedule": doubling(torch.mul, uses_buffer=False),
    "handed over": handing_over,
}


@pytest.mark.parametrize("block", [torchsan.watch, torchsan.protect])
@pytest.mark.parametrize("name", SHARED_ON_PURPOSE)
def test_a_buffer_that_a_function_shares_on_purpose(name, block, device):
    way, write = SHARED_ON_PURPOSE[name], id if name == "handed over" else WRITES["data"]
    assert torch.equal(gradient(way, write, block, device=device), gradient(way, write, device=device))
    gradient(way, write, block, device=device)
    assert gradient.report is None or (gradient.report.findings, gradient.report.faults) == ([], [])


def zeroing_a_part(buffer, grad):
    buffer[1] = 0
    return grad * buffer


@pytest.mark.parametrize("backward", [zeroing_a_part, lambda buffer, grad: torch.mul(buffer, grad, out=buffer)])
def test_a_backward_that_writes_does_not_hide_a_change(backward, device):
    gradient(doubling(backward), WRITES["counted"], torchsan.watch, device=device)
    assert [text_at(each.location) for each in gradient.report.findings] == ["shift.add_(1)"]
    with pytest.raises(RuntimeError, match=r"ctx\.buffer"):
        gradient(doubling(backward), WRITES["counted"], torchsan.protect, device=device)


class Recomputed(Function):
    @staticmethod
    def forward(ctx, module, x):
        ctx.module, ctx.x = module, x
        return module(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.x.detach().requires_grad_()
        with torch.enable_grad():
            return None, *torch.autograd.grad(ctx.module(x), x, grad)


@pytest.mark.parametrize("block", [torchsan.watch, torchsan.protect])
def test_batch_norm_on_a_ctx_may_count_its_batches(block):
    def make():
        return nn.BatchNorm1d(4, momentum=None)

    expected = unrolled(make, lambda module, x: module(x), contextlib.nullcontext)
    torch.testing.assert_close(unrolled(make, Recomputed.apply, block), expected)


def test_a_value_that_is_handed_over_after_the_block_is_not_undone():
    with pytest.raises(RuntimeError, match=r"ctx\.buffer"):
        gradient(handing_over, id, torchsan.protect, inside=False)


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.y = y.detach()
        return y

    @staticmethod
    def backward(ctx, grad):
        return ctx.y.mul_(grad)


def test_a_result_on_the_ctx_that_a_layer_overwrites():
    with torchsan.watch() as report:
        nn.ReLU6(inplace=True)(Exp.apply(torch.full((2,), 3.0, requires_grad=True))).sum().backward()
    [finding] = report.findings
    assert (finding.kind, finding.module) == ("untracked-write", "ReLU6(inplace=True)")
    assert finding.related[0].message == "Exp keeps it as `ctx.y`"


def test_protect_refuses_what_backward_overwrites_as_it_reads():
    with torchsan.protect(), pytest.raises(RuntimeError, match=r"\.clone\(\)` of the tensor in `ctx\.y`"):
        Exp.apply(torch.ones(2, requires_grad=True)).add_(1).sum().backward()


def test_the_ctx_of_a_custom_operator():
    @torch.library.custom_op("torchsan_tests::scale", mutates_args=())
    def scale(x: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
        return x * factor

    scale.register_autograd(
        lambda ctx, grad: (grad * ctx.factor, None),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
    )
    gradient(scale, WRITES["counted"], torchsan.watch)
    assert [each.kind for each in gradient.report.findings] == ["untracked-write"]
    assert gradient(scale, WRITES["counted"], torchsan.protect).tolist() == [0.25] * 3


class Linear(Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.x, ctx.weight = x, weight
        return F.linear(x, weight)

    @staticmethod
    def backward(ctx, grad):
        return grad @ ctx.weight, grad.t() @ ctx.x


LINEARS = {
    "ctx": Linear.apply,
    "checkpoint": lambda x, w: checkpoint(lambda x: F.linear(x, w), x, use_reentrant=False),
    "reentrant": lambda x, w: checkpoint(lambda x: F.linear(x, w), x, use_reentrant=True),
}


@pytest.mark.parametrize("block", [torchsan.watch, torchsan.protect])
@pytest.mark.parametrize("linear", LINEARS.values(), ids=LINEARS)
def test_a_step_after_backward_keeps_nothing(linear, block):
    w, x = nn.Parameter(torch.ones(256, 256)), torch.ones(1, 256, requires_grad=True)
    with block() as report:
        loss = linear(x, w).sum()
        loss.backward()
        assert peak_bytes(torch.optim.SGD([w]).step) < w.nbytes
    assert report is None or report.findings == []


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("name", LINEARS)
def test_the_gradients_of_a_weight_that_changes_between_two_uses(name, inside, device):
    def gradients(linear, write, block):
        torch.manual_seed(0)
        leaves = [torch.randn(3, 3, device=device, requires_grad=True) for _ in range(2)]
        x, w = leaves
        with block as stack:
            loss = linear(linear(x, w).tanh(), write(w)).sin().sum()
            w.data.zero_()
            if not inside:
                stack.close()
            loss.backward()
        return [each.grad for each in leaves]

    def raise_a_row(w):
        w.data[0] += 1
        return w

    def protected():
        stack = contextlib.ExitStack()
        stack.enter_context(torchsan.protect())
        return stack

    expected = gradients(lambda x, w: F.linear(x, w.clone()), raise_a_row, contextlib.ExitStack())
    torch.testing.assert_close(gradients(LINEARS[name], raise_a_row, protected()), expected)


def test_second_derivatives_through_a_restored_ctx_attribute():
    def curvature(way, write):
        x, shift = torch.ones(3, requires_grad=True), torch.full((3,), 0.25, requires_grad=True)
        y = way(x, shift).sum()
        write(shift)
        return torch.autograd.grad(torch.autograd.grad(y, x, create_graph=True)[0].sum(), (x, shift))

    torch.testing.assert_close(torchsan.protect()(curvature)(WithSetup.apply, WRITES["data"]), curvature(layer, id))


@pytest.mark.parametrize("linear", LINEARS.values(), ids=LINEARS)
def test_protect_still_reports_a_step_before_backward(linear):
    w, x = nn.Parameter(torch.ones(2, 2)), torch.ones(1, 2, requires_grad=True)
    with torchsan.watch() as report, torchsan.protect():
        loss, w.grad = linear(x, w).sum(), torch.ones(2, 2)
        torch.optim.SGD([w]).step()
        loss.backward()
    assert ([each.kind for each in report.findings], x.grad.tolist()) == (["stale-weights"], [[2, 2]])


@pytest.mark.parametrize("linear", LINEARS.values(), ids=LINEARS)
def test_a_step_between_two_backward_passes(linear):
    w, x = nn.Parameter(torch.ones(2, 2)), torch.ones(1, 2, requires_grad=True)
    with torchsan.watch() as report:
        loss = linear(x, w).sum()
        loss.backward(retain_graph=True)
        torch.optim.SGD([w]).step()
        loss.backward()
    [finding] = report.findings
    assert text_at(finding.location) == "torch.optim.SGD([w]).step()"
    assert "after the step" in finding.help[0]


@pytest.mark.parametrize("block", [torchsan.watch, torchsan.protect])
@pytest.mark.parametrize("linear", LINEARS.values(), ids=LINEARS)
def test_a_graph_that_never_runs_is_freed_without_the_collector(linear, block):
    gc.disable()
    try:
        with block():
            w, x = torch.ones(2, 2, requires_grad=True), torch.ones(1, 2, requires_grad=True)
            linear(x, w)
            storages = [weakref.ref(each.untyped_storage()) for each in (w, x)]
            del w, x
            assert [each() for each in storages] == [None, None]
    finally:
        gc.enable()
