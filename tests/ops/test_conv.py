import itertools
import math
import pickle
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support.memory import peak_bytes
from torch import nn
from torch.autograd import gradcheck, gradgradcheck

import torchsan
from torchsan import conv1d, conv2d, conv3d
from torchsan.ops import fused
from torchsan.ops.conv import tiled
from torchsan.ops.eager import can_cast

# Each kernel, reduction and dtype that is fused costs a compilation, so the tests keep to a few.


def l1(x, w):
    return -(x - w).abs()


class Gaussian(nn.Module):
    def __init__(self):
        super().__init__()
        self.settings = nn.Parameter(torch.tensor([0.3, 0.7], dtype=torch.float64))
        self.shift = 0.3

    def forward(self, x, w):
        return self.settings[0] * torch.exp(-self.settings[1].exp() * (x - w + self.shift) ** 2)


@pytest.fixture(params=["tiled", "fused"])
def path(request, device):
    if request.param == "fused" and (device.type != "cpu" or fused.why_unavailable()):
        pytest.skip("the fused path needs numba and the CPU")
    return request.param


def randn(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


def by_definition(x, weight, kernel_fn, reduce, stride, dilation, groups):
    """One output position at a time, on a padded x."""
    spans = [d * (k - 1) + 1 for d, k in zip(dilation, weight.shape[2:], strict=True)]
    starts = [range(0, n - span + 1, s) for n, span, s in zip(x.shape[2:], spans, stride, strict=True)]
    columns = []
    for corner in itertools.product(*starts):
        patch = x[..., *[slice(c, c + span, d) for c, span, d in zip(corner, spans, dilation, strict=True)]]
        patch = patch.unflatten(1, (groups, -1)).repeat_interleave(len(weight) // groups, 1)
        columns.append(reduce(kernel_fn(patch.flatten(2), weight.flatten(1)), -1))
    return torch.stack(columns, -1).unflatten(-1, [len(r) for r in starts])


def assert_same_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, equal_nan=True)
    grad = torch.randn_like(expected)
    gradients = [torch.autograd.grad(out, inputs, grad, retain_graph=True) for out in (actual, expected)]
    torch.testing.assert_close(*gradients, equal_nan=True)


@settings(max_examples=60)
@given(data=st.data())
def test_any_geometry_matches_the_definition(device, path, data):
    dims = data.draw(st.integers(1, 3))
    kernel, stride, dilation, padding, room = (
        data.draw(st.tuples(*[st.integers(low, high)] * dims)) for low, high in [(1, 3), (1, 3), (1, 2), (0, 2), (0, 3)]
    )
    batch, groups, channels = (data.draw(st.integers(1, 3)) for _ in range(3))
    filters = data.draw(st.sampled_from([1, 3, 9]))
    kernel_fn, name, reduce = data.draw(
        st.sampled_from(
            [
                (l1, "sum", torch.sum),
                (l1, "mean", torch.mean),
                (torch.add, "max", torch.amax),
                (torch.add, "min", torch.amin),
            ]
        )
    )
    sizes = [d * (k - 1) + 1 + r for d, k, r in zip(dilation, kernel, room, strict=True)]
    sizes[-1] += data.draw(st.sampled_from([0, 0, 9]))  # rows long enough to fill a vector register
    # Whole numbers, so that ties and kinks are common.
    x = randn(batch, *sizes, groups * channels, device=device).detach().round().movedim(-1, 1).requires_grad_()
    weight = randn(groups * filters, channels, *kernel, device=device).detach().round().requires_grad_()
    bias = randn(groups * filters, device=device)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiled, "_CPU_PAIRS", weight.numel() * data.draw(st.sampled_from([7, 30, 1000])))
        out = (conv1d, conv2d, conv3d)[dims - 1](
            x,
            weight,
            bias,
            stride,
            padding,
            dilation,
            groups,
            kernel_fn=kernel_fn,
            reduce=name,
            padding_value=-1,
            path=path,
        )
    padded = F.pad(x, [p for p in reversed(padding) for _ in range(2)], value=-1)
    expected = by_definition(padded, weight, kernel_fn, reduce, stride, dilation, groups) + bias.view(-1, *[1] * dims)
    assert out.is_contiguous()
    assert_same_with_gradients(out, expected, [x, weight, bias])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", ["same", "valid", (1, 2)])
def test_a_product_is_pytorchs_convolution(device, path, mode, padding):
    options = {
        "padding": padding,
        "dilation": (1, 2),
        "groups": 2,
        "padding_mode": mode,
        "dtype": torch.float64,
        "device": device,
    }
    torch.manual_seed(0)
    theirs = nn.Conv2d(4, 6, (2, 3), **options)
    for way in (path, "auto"):
        torch.manual_seed(0)
        ours = torchsan.nn.KernelConv2d(4, 6, (2, 3), **options, path=way)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
        for x in (randn(2, 4, 5, 6, device=device), randn(4, 5, 6, device=device)):
            assert_same_with_gradients(ours(x), theirs(x), [x])
    assert ours.explain(x).path == "native"


def test_the_native_path_takes_a_mean_and_a_fill_value(device):
    inputs = randn(1, 2, 5, device=device), randn(3, 2, 2, device=device), randn(3, device=device)
    results = [conv1d(*inputs, padding=1, reduce="mean", padding_value=2, path=way) for way in ("auto", "tiled")]
    assert_same_with_gradients(*results, inputs)


def test_gradients_of_every_order_reach_a_modules_parameters(device, path):
    layer = torchsan.nn.KernelConv1d(2, 2, 2, padding=1, kernel_fn=Gaussian(), path=path).to(device, torch.float64)
    names = dict(layer.named_parameters())
    assert "kernel_fn.settings" in names

    def function(x, *parameters):
        return torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), x)

    inputs = [randn(*shape, device=device) for shape in [(1, 2, 3), *[p.shape for p in names.values()]]]
    assert gradcheck(function, inputs, check_batched_grad=path == "fused")
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_gradients_reach_what_a_closure_holds_even_if_x_depends_on_it(device, path):
    def function(scale, x):
        return conv1d(
            x * scale, x[:, :, :2], kernel_fn=lambda x, w: x * scale.cos() + w * w * scale, reduce="max", path=path
        )

    inputs = randn(device=device), randn(2, 1, 4, device=device)
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)
    once, again = (torch.autograd.grad(function(*inputs).sum(), inputs, create_graph=flag) for flag in (False, True))
    torch.testing.assert_close(once, again)


def test_a_setting_that_changes_is_followed_or_refused(device, path):
    x, weight, kernel = randn(1, 2, 5, device=device), randn(2, 2, 2, device=device), Gaussian().to(device)
    for kernel.shift in (0.3, 0.4):
        out = conv1d(x, weight, kernel_fn=kernel, path=path)
        expected = by_definition(x, weight, kernel, torch.sum, [1], [1], 1)
        assert_same_with_gradients(out, expected, [x, weight, kernel.settings])
    kernel.shift = 0.9
    if path == "fused":  # which remembers the number
        assert_same_with_gradients(out, expected, [x, weight])
    with pytest.raises(RuntimeError, match="no longer computes"):
        torch.autograd.grad(out.sum(), x, create_graph=True)


def test_a_write_to_the_weight_before_backward_raises(device, path):
    weight = randn(2, 2, 2, device=device)
    out = conv1d(randn(1, 2, 5, device=device), weight, kernel_fn=l1, path=path)
    with torch.no_grad():
        weight += 1
    with pytest.raises(RuntimeError, match=r"modified by an inplace|no longer computes"):
        out.sum().backward()


def test_protect_allows_a_write_to_the_input(device, path):
    x, weight, kernel = randn(1, 2, 5, device=device), randn(2, 2, 2, device=device), Gaussian().to(device)
    with torchsan.protect():
        hidden = x * 2
        out = conv1d(hidden, weight, kernel_fn=kernel, path=path)
        hidden.zero_()
    expected = by_definition(x * 2, weight, kernel, torch.sum, [1], [1], 1)
    assert_same_with_gradients(out, expected, [x, weight, kernel.settings])


def test_the_result_may_be_written_and_the_call_checkpointed(device, path):
    x, weight = randn(1, 2, 5, device=device), randn(2, 2, 2, device=device)

    def block(x):
        return conv1d(x.sin(), weight, kernel_fn=torch.add, reduce="max", path=path).relu_()

    expected = by_definition(x.sin(), weight, torch.add, torch.amax, [1], [1], 1).relu()
    assert_same_with_gradients(torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False), expected, [x, weight])


def test_negated_views(device, path):
    zs = [
        torch.randn(shape, dtype=torch.cdouble, device=device, requires_grad=True) for shape in [(1, 2, 5), (2, 2, 2)]
    ]
    x, weight = (z.conj().imag for z in zs)
    assert x.is_neg() and weight.is_neg()
    out = conv1d(x, weight, kernel_fn=l1, path=path)
    expected = by_definition(*(-z.imag for z in zs), l1, torch.sum, [1], [1], 1)
    assert_same_with_gradients(out, expected, zs)


def test_the_kernel_function_runs_in_the_callers_thread(device, path):
    state = threading.local()
    state.scale = 5.0
    x, weight = randn(1, 2, 5, device=device), randn(2, 2, 2, device=device)
    with torch.no_grad():  # a device's backward has a thread of its own
        out = conv1d(x, weight, kernel_fn=lambda x, w: l1(x, w) * getattr(state, "scale", 3.0), path=path)
        torch.testing.assert_close(out, 5 * by_definition(x, weight, l1, torch.sum, [1], [1], 1))


def test_a_custom_backward_reads_its_settings_when_backward_runs(device, path):
    class Reversed(torch.autograd.Function):
        strength = 0.3

        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * -Reversed.strength

    def kernel(x, w):
        return Reversed.apply(x) - w

    x, weight = randn(1, 2, 5, device=device), randn(2, 2, 2, device=device)
    out = conv1d(x, weight, kernel_fn=kernel, path=path)
    Reversed.strength = 0.7
    assert_same_with_gradients(out, by_definition(x, weight, kernel, torch.sum, [1], [1], 1), [x, weight])


@pytest.mark.parametrize("path", ["auto", "tiled"])
def test_a_kernel_function_that_overwrites_what_it_saved_raises_unless_it_is_protected(device, path):
    def convolve():
        return conv1d(x, weight, kernel_fn=lambda x, w: (x - w).exp().mul_(3), path=path)

    x, weight = randn(1, 2, 5, device=device), randn(2, 2, 2, device=device)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        convolve().sum().backward()
    with torchsan.protect():
        out = convolve()
    expected = by_definition(x, weight, lambda x, w: (x - w).exp() * 3, torch.sum, [1], [1], 1)
    assert_same_with_gradients(out, expected, [x, weight])


def test_nan_and_infinity_spread_as_in_pytorch(device, path):
    x = torch.tensor([[[0, math.nan, 1, 2, -math.inf, -math.inf, math.inf]]], dtype=torch.float64, device=device)
    x, weight = x.requires_grad_(), randn(1, 1, 2, device=device)
    out = conv1d(x, weight, kernel_fn=torch.add, reduce="max", path=path)
    assert_same_with_gradients(out, by_definition(x, weight, torch.add, torch.amax, [1], [1], 1), [x, weight])


def test_whole_patches(device):
    x, weight = randn(2, 4, 4, 5, device=device), randn(4, 2, 2, 2, device=device)

    def cosine(x, w):
        return F.cosine_similarity(x, w, dim=-1)

    expected = by_definition(x, weight, cosine, lambda value, _: value, [1, 1], [1, 1], 2)
    assert_same_with_gradients(conv2d(x, weight, groups=2, kernel_fn=cosine, reduce=None), expected, [x, weight])


def test_a_random_kernel_function_draws_the_same_in_backward(device):
    x, weight = randn(1, 2, 9, device=device), randn(3, 2, 2, device=device)
    out = conv1d(x, weight, kernel_fn=lambda x, w: F.dropout(x * w))
    torch.testing.assert_close((torch.autograd.grad(out.sum(), x)[0] * x).sum(), out.sum())


@pytest.mark.parametrize("kernel_fn", [torch.mul, l1])
@pytest.mark.parametrize(("batch", "channels", "filters"), [(0, 2, 3), (1, 0, 3), (1, 2, 0)])
def test_empty_tensors(device, kernel_fn, batch, channels, filters):
    x, weight = randn(batch, channels, 4, device=device), randn(filters, channels, 2, device=device)
    out = conv1d(x, weight, kernel_fn=kernel_fn)
    assert torch.equal(out, x.new_zeros(batch, filters, 3))
    out.sum().backward()
    assert torch.equal(weight.grad, torch.zeros_like(weight))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32, torch.complex64])
def test_other_dtypes(device, dtype):
    x, weight = torch.tensor([[[1, 2, 4]]], device=device).to(dtype), torch.ones(1, 1, 2, device=device).to(dtype)
    torch.testing.assert_close(conv1d(x, weight, kernel_fn=l1), torch.tensor([[[-1, -4]]], device=device).to(dtype))


def test_can_cast_agrees_with_pytorch():
    dtypes = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float64, torch.complex64, torch.complex128]
    assert [(a, b) for a in dtypes for b in dtypes if can_cast(a, b) != torch.can_cast(a, b)] == []


def test_autocast_inference_mode_and_meta(device, path):
    x, weight = randn(1, 2, 5, device=device).bfloat16(), randn(2, 2, 2, device=device)
    expected = by_definition(x, weight, l1, torch.sum, [1], [1], 1)
    with torch.autocast(device.type), torch.inference_mode():
        torch.testing.assert_close(conv1d(x, weight, kernel_fn=l1, path=path), expected)
    assert conv1d(x.double().to("meta"), weight.to("meta"), kernel_fn=l1).shape == expected.shape


def test_transforms_compile_and_export():
    layer, x = torchsan.nn.KernelConv1d(2, 3, 2, kernel_fn=l1, dtype=torch.float64), randn(4, 2, 5)
    expected = layer(x)
    gradient = torch.autograd.grad(expected.sum(), x, retain_graph=True)[0]
    torch.testing.assert_close(torch.vmap(torch.func.grad(lambda x: layer(x).sum()))(x), gradient)
    torch.testing.assert_close(torch.func.jvp(layer, (x,), (x,))[1].sum(), (gradient * x).sum())
    assert_same_with_gradients(torch.compile(layer, backend="aot_eager")(x), expected, [x, layer.weight])
    for strict in (True, False):
        torch.testing.assert_close(torch.export.export(layer, (x,), strict=strict).module()(x), expected)


def test_memory_is_bounded(path, device, monkeypatch):
    monkeypatch.setattr(tiled, "_DEVICE_PAIRS", tiled._CPU_PAIRS)  # a device's own tile would hold all the pairs
    x = randn(2, 32, 32, 32, device=device)
    weight = randn(32, 32, 3, 3, device=device)  # all pairs would take 151 MB
    assert peak_bytes(lambda: conv2d(x, weight, padding=1, kernel_fn=l1, path=path).sum().backward()) < 32e6


def test_the_layer_pickles_and_prints():
    layer = pickle.loads(pickle.dumps(torchsan.nn.KernelConv3d(2, 4, 3, bias=False, kernel_fn=torch.add, reduce="max")))
    assert repr(layer) == "KernelConv3d(2, 4, kernel_size=(3, 3, 3), kernel_fn=add, reduce='max', bias=False)"
    with pytest.raises(ValueError, match="KernelConv1d: in_channels must be a multiple of groups=2"):
        torchsan.nn.KernelConv1d(3, 4, 3, groups=2)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": [1]}, TypeError, "x must be a tensor"),
        ({"x": torch.ones(5, 5)}, ValueError, "x must have 4 dimensions"),
        (
            {"x": torch.ones(1, 3, 5, 5)},
            ValueError,
            r"3 channels.*x is float32\[1, 3, 5, 5\], weight is float32\[3, 2, 3, 3\]",
        ),
        ({"x": torch.ones(1, 4, 5, 5), "groups": 2}, ValueError, "does not divide the 3 filters"),
        ({"x": torch.ones(1, 2, 5, 5).double()}, TypeError, "weight is torch.float32, but x"),
        ({"weight": torch.ones(3, 2, 3)}, ValueError, "weight must have 4"),
        ({"bias": torch.ones(2)}, ValueError, r"bias has shape \[2\]"),
        ({"bias": torch.ones(3, device="meta")}, ValueError, "bias is on meta"),
        ({"stride": 0}, ValueError, "stride must be"),
        ({"stride": 1.5}, TypeError, "stride must be"),
        ({"padding": (1, 1, 1)}, ValueError, "padding must be"),
        ({"padding": "same", "stride": 2}, ValueError, "stride of 1"),
        ({"padding_mode": "reflect", "padding_value": 1}, ValueError, "padding_value has no use"),
        ({"dilation": 3}, ValueError, r"spans \[7, 7\]"),
        ({"reduce": "prod"}, ValueError, "reduce must be one of"),
        ({"kernel_fn": "l1"}, TypeError, "kernel_fn must be callable"),
        ({"kernel_fn": lambda x, w: 1}, TypeError, "must return a tensor"),
        ({"kernel_fn": lambda x, w: (x * w).sum(-1)}, ValueError, "must be elementwise"),
        ({"reduce": None}, ValueError, "must reduce the last axis"),
        ({"reduce": None, "path": "fused"}, ValueError, "path='fused' is not possible"),
        ({"kernel_fn": lambda x, w: 1 / 0}, ZeroDivisionError, "division"),
    ],
)
def test_errors(change, error, message):
    with pytest.raises(error, match=message):
        conv2d(**{"x": torch.ones(1, 2, 5, 5), "weight": torch.ones(3, 2, 3, 3)} | change)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (torch.int64, {"reduce": "mean"}, "reduce='mean' gives fractions"),
        (torch.complex64, {"reduce": "max"}, "complex numbers have none"),
        (torch.int64, {"padding": 1, "padding_value": 0.5}, "padding_value is 0.5"),
        (torch.int8, {"padding": 1, "padding_value": -math.inf}, "padding_value is -inf"),
        (torch.float32, {"padding": 4, "padding_mode": "reflect"}, "padding is 4.* 3 at most"),
        (torch.float32, {"padding": 5, "padding_mode": "circular"}, "padding is 5.* 4 at most"),
    ],
)
def test_options_that_do_not_suit_x(dtype, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        conv1d(torch.ones(1, 1, 4, dtype=dtype), torch.ones(1, 1, 2, dtype=dtype), **options)


def test_sizes_may_be_numpy_integers():
    layer = torchsan.nn.KernelConv1d(*np.array([4, 2, 3]), groups=np.int64(2))
    assert repr(layer) == "KernelConv1d(4, 2, kernel_size=(3,), groups=2)"


def test_a_gradient_of_zeros_that_has_no_memory(device, path):
    x, weight = randn(1, 2, 5, device=device), randn(2, 2, 2, device=device)
    conv1d(x, weight, kernel_fn=l1, path=path).sgn().sum().backward()
    assert not x.grad.any()
    assert not weight.grad.any()


@pytest.mark.parametrize("number", [float, torch.tensor])
def test_a_changed_setting_that_moves_only_the_gradient_is_refused(device, number):
    def straight_through(x, w):
        soft = torch.sigmoid(x / temperature) * w
        return x * w + (soft - soft.detach())

    x, weight, temperature = randn(1, 2, 5, device=device).detach(), randn(2, 2, 2, device=device), number(1.0)
    out = conv1d(x, weight, kernel_fn=straight_through, path="tiled")
    assert_same_with_gradients(out, by_definition(x, weight, straight_through, torch.sum, [1], [1], 1), [weight])
    temperature = number(0.5)
    with pytest.raises(RuntimeError, match="no longer computes"):
        out.sum().backward()


def test_a_kernel_function_that_works_in_place_leaves_the_arguments_alone(device, monkeypatch):
    monkeypatch.setattr(tiled, "_CPU_PAIRS", 1)
    x, weight = torch.ones(1, 1, 4, device=device), torch.ones(1, 1, 1, device=device)
    out = conv1d(x, weight, kernel_fn=lambda x, w: x.add_(w.mul_(2)).sum(-1), reduce=None)
    assert (out.tolist(), x.tolist(), weight.tolist()) == ([[[3] * 4]], [[[1] * 4]], [[[1]]])


def test_the_default_kernel_function_compiles_whole():
    layer, x = torchsan.nn.KernelConv1d(2, 3, 2, padding=1), torch.randn(4, 2, 5)
    compiled = torch.compile(layer, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), F.conv1d(x, layer.weight, layer.bias, padding=1))


def test_training_under_watch_finds_nothing_and_changes_nothing(device, path):
    def train():
        torch.manual_seed(0)
        layer = torchsan.nn.KernelConv1d(2, 3, 2, kernel_fn=Gaussian(), path=path).to(device, torch.float64)
        optimizer = torch.optim.SGD(layer.parameters(), 0.01)
        for _ in range(3):
            hidden = torchsan.at(layer(randn(2, 2, 5, device=device)))[:, [0, 0]].add(1)
            hidden = torchsan.swap(torchsan.index_select(hidden, 1, [0, -1]), 1, 0, 1)
            torchsan.add_n([hidden, hidden * 2, hidden], out=hidden).sin().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return torchsan.snapshot(layer.state_dict())

    with torchsan.watch() as report:
        watched = train()
    assert not report.findings
    torch.testing.assert_close(watched, train(), rtol=0, atol=0)
