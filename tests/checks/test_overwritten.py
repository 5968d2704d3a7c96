"""Which write is named, and what is said of it."""

import collections
import contextlib
import linecache

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import torchsan
from torchsan.kinds.saved_overwritten.cures import WITH_INDICES
from torchsan.kinds.stale_weights import forward_calls
from torchsan.kinds.untracked_write.static import FILLS, LIMITS
from torchsan.operators import is_in_place, operator
from torchsan.trace import tracer


def text_at(location):
    return linecache.getline(location.path, location.line)[location.column - 1 : location.end_column - 1]


def findings_of(program, device="cpu"):
    with torchsan.watch() as report, contextlib.suppress(RuntimeError):
        program(torch.randn(40, 40, device=device, requires_grad=True))
    assert not report.faults
    return report.findings


def places(finding):
    return {"": text_at(finding.location)} | {each.role: text_at(each.location) for each in finding.related}


def test_of_several_writes_the_one_that_touched_the_saved_elements(device):
    def program(w):
        h = w * 1
        loss = h[10:20].sin().sum()
        h[:10] = 0
        h[torch.tensor([0, 39])] = 1
        h[19:, 3] *= 2
        h[30] = 2
        loss.backward()

    (finding,) = findings_of(program, device)
    assert places(finding) == {"": "h[19:, 3] *= 2", "saved": "h[10:20].sin()", "needed": "loss.backward()"}
    assert finding.label == "overwrites [9, 3] of float32[10, 40]: 1 of 400 elements"


def test_an_indexed_write_counts_and_draws_its_elements(device):
    def program(w):
        y = w.exp()
        y[[1, 1, 7], [2, 2, 0]] = 0
        y.sum().backward()

    (finding,) = findings_of(program, device)
    assert finding.label == "overwrites part of float32[40, 40]: 2 of 1,600 elements"
    assert finding.picture is not None


def test_a_check_that_was_only_cautious():
    def program(w):
        h = w * 1
        loss = h[0].sin().sum()
        h[1] = 0
        loss.backward()

    (finding,) = findings_of(program)
    assert (finding.kind, text_at(finding.location)) == ("saved-overwritten", "h[1] = 0")
    assert "only cautious" in finding.notes[0]


def test_a_write_inside_torch_nn_names_the_module():
    def program(w):
        block = nn.Sequential(nn.Sigmoid(), nn.ReLU(inplace=True))
        nn.Sequential(collections.OrderedDict(encoder=block))(w).sum().backward()

    (finding,) = findings_of(program)
    assert finding.module == "encoder.1: ReLU(inplace=True)"
    assert places(finding)["library"] == "F.relu(input, inplace=self.inplace)"
    assert any("inplace=False" in line for line in finding.help)


class Plain(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {})

    @torch.no_grad()
    def step(self):
        self.param_groups[0]["params"][0].mul_(0.5)


@pytest.mark.parametrize(
    ("make", "watched", "protected"),
    [
        (torch.optim.SGD, "stale-weights", "stale-weights"),
        (Plain, "stale-weights", "stale-weights"),
        (lambda weights: torch.optim.Adam(weights, fused=True), "untracked-write", "stale-weights"),
    ],
)
def test_a_step_between_forward_and_backward(make, watched, protected):
    def program(w):
        optimizer, loss = make([w]), w.sin().sum()
        w.grad = torch.ones_like(w)
        optimizer.step()
        loss.backward()

    for run, kind in (program, watched), (torchsan.protect()(program), protected):
        (finding,) = findings_of(run)
        assert (finding.kind, text_at(finding.location)) == (kind, "optimizer.step()")


def test_protected_writes_are_no_findings():
    assert findings_of(torchsan.protect()(lambda w: w.exp().add_(1).sum().backward())) == []


def test_a_write_that_checkpointing_hides():
    def region(w):
        y = w.exp()
        y[0] += 1
        return y.sin()

    (finding,) = findings_of(lambda w: checkpoint(region, w, use_reentrant=False).sum().backward())
    assert finding.kind == "untracked-write"
    assert (places(finding)[""], places(finding)["saved"]) == ("y[0] += 1", "w.exp()")


def test_a_weight_that_changes_before_checkpointing_recomputes():
    def program(w):
        loss = checkpoint(lambda x: (x @ w).tanh(), w[0] * 1, use_reentrant=False).sum()
        w.detach()[1:].zero_()
        loss.backward()

    (finding,) = findings_of(program)
    assert (finding.kind, text_at(finding.location)) == ("untracked-write", "w.detach()[1:].zero_()")


@pytest.mark.parametrize(("pack", "count"), [(torch.Tensor.detach, 1), (lambda t: t.detach().clone(), 0)])
def test_a_write_that_the_users_hooks_hide(pack, count):
    def program(w):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda t: t):
            w.exp().add_(1).sum().backward()

    assert [each.kind for each in findings_of(program)] == ["untracked-write"] * count


def test_assigning_to_data_matters_only_where_backward_sees_it():
    def program(w):
        through_view, direct = w.t().sin().sum(), w.sin().sum()
        w.data = w.data + 1
        through_view.backward()
        direct.backward()

    (finding,) = findings_of(program)
    assert (places(finding)[""], places(finding)["needed"]) == ("w.data = w.data + 1", "direct.backward()")


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.data[20:].zero_(),
        lambda y: y.data.mul_(1),
        lambda y: y.data.neg_().neg_(),
        lambda y: y.detach().numpy().sum(),
    ],
)
def test_unversioned_writes_that_leave_the_saved_values_alone(write):
    def program(w):
        y = w * 1
        y.data[0, 0] = torch.nan
        loss = y[:20].sin().sum()
        write(y)
        loss.backward()

    assert findings_of(program) == []


def test_a_graph_that_never_runs():
    assert findings_of(lambda w: (w.exp().add_(1), w.sum().backward())) == []


def test_a_write_inside_a_func_transform():
    def loss(w):
        y = w.exp()
        y[0] = 1
        return y.sum()

    (finding,) = findings_of(torch.func.grad(loss))
    assert (finding.kind, text_at(finding.location)) == ("saved-overwritten", "y[0] = 1")


def test_a_write_in_an_optimizers_closure_is_no_step():
    def program(w):
        def closure():
            y = w.exp()
            with torch.no_grad():
                y[0] = 1
            y.sum().backward()

        torch.optim.SGD([w]).step(closure)

    (finding,) = findings_of(program)
    assert (finding.kind, text_at(finding.location)) == ("saved-overwritten", "y[0] = 1")


def test_watching_copies_nothing_for_a_write_that_pytorch_will_notice():
    w = torch.randn(1000, requires_grad=True)
    with torchsan.watch():
        unused = w.sin()
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            w.detach().zero_()
    assert unused.grad_fn
    assert all(event.cpu_memory_usage < w.nbytes for event in profile.function_events)


def by_data(w):
    w.data -= 0.1 * w.grad


def after_decay(w):
    with torch.no_grad():
        w.mul_(0.99)
        w -= 0.1 * w.grad


def without_grad(w):
    gradient, w.grad = w.grad, None
    with torch.no_grad():
        w -= gradient


def after_clipping(w):
    w.data.clamp_(-1, 1)
    torch.optim.SGD([w]).step()


@pytest.mark.parametrize("hooks", [contextlib.nullcontext, torch.autograd.graph.save_on_cpu])
@pytest.mark.parametrize("step", [by_data, after_decay, without_grad, after_clipping])
def test_protect_still_reports_each_kind_of_step(step, hooks):
    @torchsan.protect()
    def program(w):
        with hooks():
            loss = (w * w).sum()
        loss.backward(retain_graph=True)
        step(w)
        loss.backward()

    (finding,) = findings_of(program)
    assert finding.kind == "stale-weights"
    assert "-=" in text_at(finding.location) or text_at(finding.location).endswith(".step()")


@pytest.mark.parametrize("rows", [slice(None), slice(2)], ids=["copied", "logged"])
def test_writes_that_change_nothing_or_something_else_are_not_blamed(rows):
    def program(w):
        y = w * 1
        loss = y[:30].sin().sum()
        y.data[rows].clamp_(max=1e9)
        y.data[[35]] = 1
        y.data[[3]] = 2
        loss.backward()

    (finding,) = findings_of(program)
    assert text_at(finding.location) == "y.data[[3]] = 2"


def test_a_version_error_is_blamed_on_a_write_that_moved_the_version():
    def program(w):
        y = w.exp()
        y.data.clamp_(max=1)
        y += 1
        y.sum().backward()

    (finding,) = findings_of(program)
    assert (text_at(finding.location), finding.label) == ("y += 1", "overwrites all of float32[40, 40]")


def test_a_write_after_data_was_assigned_to_itself():
    def program(w):
        loss = (w * w).sum()
        w.data = w.data.float()
        w.data.mul_(2)
        loss.backward()

    (finding,) = findings_of(program)
    assert text_at(finding.location) == "w.data.mul_(2)"


def test_a_write_by_apply():
    def program(w):
        y = w.exp()
        y.detach().apply_(lambda value: 0.0)
        y.sum().backward()

    (finding,) = findings_of(program)
    assert text_at(finding.location) == "y.detach().apply_(lambda value: 0.0)"


def test_the_operators_that_these_kinds_list_exist():
    assert all(is_in_place(f"{name}_") for name in LIMITS | FILLS)
    assert all(operator(name).namespaces for name in forward_calls.COMPOSITES)
    assert all(isinstance(getattr(torch.ones(2), name)(0), tuple) for name in WITH_INDICES)


def test_a_pre_hook_that_must_return_a_pair_is_not_told_to_return_its_inputs():
    def hook(module, args, kwargs):
        args[0][0] = 0

    def program(w):
        layer = nn.Identity()
        layer.register_forward_pre_hook(hook, with_kwargs=True)
        layer(w.exp()).sum().backward()

    (finding,) = findings_of(program)
    assert finding.help[0].startswith("let exp keep its own result: replace `w.exp()` with `w.exp().clone()`")


def log_sum_exp(x):
    return x.max() + (x - x.max()).exp().sum().log()


# Each function whole, and as the help spells it.
SPELT_OUT = {
    "softmax": (lambda x: x.softmax(0), lambda x: (x - x.max()).exp() / (x - x.max()).exp().sum()),
    "log_softmax": (lambda x: x.log_softmax(0), lambda x: x - log_sum_exp(x)),
    "logsumexp": (lambda x: x.logsumexp(0), log_sum_exp),
    "cross_entropy": (lambda x: nn.CrossEntropyLoss()(x, torch.tensor(1)), lambda x: log_sum_exp(x) - x[1]),
    "normalize": (lambda x: nn.functional.normalize(x, 1, 0), lambda x: x / x.abs().sum()),
}


@pytest.mark.parametrize("name", SPELT_OUT)
def test_no_copy_is_offered_for_a_write_inside_a_forward_mode_formula(name):
    def gradient(function):
        w = torch.arange(1.0, 4.0, requires_grad=True)
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(w * 1, torch.eye(3)[0])).clone()).tangent
        return torch.autograd.grad(tangent.square().sum(), w)[0]

    whole, spelt_out = SPELT_OUT[name]
    with contextlib.suppress(RuntimeError):
        gradient(whole)
        pytest.skip("this PyTorch's formula overwrites nothing")
    if tracer.current().name == "portable" and name in ("cross_entropy", "normalize"):  # as the manual says
        with torchsan.watch():
            torch.testing.assert_close(gradient(whole), gradient(spelt_out))
    else:
        with torchsan.watch() as report, pytest.raises(RuntimeError, match="inplace"):
            gradient(whole)
        [finding] = report.findings
        assert finding.help[0].startswith(f"spell {name} out")
        assert [each.role for each in finding.related][:2] == ["saved", "needed"]
    torch.testing.assert_close(torchsan.protect()(gradient)(whole), gradient(spelt_out))
