"""The compiled loops against PyTorch's own operators, what they refuse, and their cache."""

import decimal
import functools
import math
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from torchsan import conv1d, conv2d

numba = pytest.importorskip("numba")

from torchsan.ops.fused import build, programs, tracing  # noqa: E402

inf = math.inf


class StraightThrough(torch.autograd.Function):
    """AdderNet's kind of rule: a derivative that is not the function's own."""

    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return -(x - w).abs()

    @staticmethod
    def backward(ctx, grad):
        x, w = ctx.saved_tensors
        return grad * (w - x).clamp(-1, 1), grad * (x - w) + 0.25


def slopes_of_hardswish_at_3():
    sizes = (1, 64)  # for the scalar and the vectorised code
    return {torch.ops.aten.hardswish_backward(torch.ones(n), torch.full((n,), 3.0))[0].item() for n in sizes}


# Older releases disagree with themselves at 3, so there is nothing to compare with at that point.
hardswish = F.hardswish if len(slopes_of_hardswish_at_3()) == 1 else lambda x: F.hardswish(x.masked_fill(x == 3, 4))

NAMES = """exp expm1 exp2 log log2 log10 log1p sin cos tan asin acos atan asinh atanh sinh cosh tanh sigmoid erf
sqrt rsqrt reciprocal floor ceil trunc round frac sign"""
UNARY = {
    **{name: getattr(torch, name) for name in NAMES.split()},
    **{f"pow {power}": lambda x, power=power: x**power for power in (0, 3, -2, 0.5, -0.5, 1.7, 11)},
}
ACTIVATIONS = [
    *(F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.celu, F.gelu, F.silu, F.mish, F.softplus, F.softsign, F.hardtanh),
    *(F.hardsigmoid, hardswish, F.hardshrink, F.softshrink, F.tanhshrink, lambda x: F.gelu(x, approximate="tanh")),
    *(lambda x: F.elu(x * 1, 0.3, inplace=True), lambda x: F.threshold(x, 0.5, 3), lambda x: 2.5**x, torch.square),
    *(F.logsigmoid, lambda x: x % -1.5 + x.fmod(1.5), lambda x: torch.maximum(x, x.new_zeros(())) * x.new_full((), 3)),
]
BINARY = [
    *(torch.maximum, torch.minimum, torch.fmax, torch.fmin, torch.logaddexp, torch.copysign, StraightThrough.apply),
    lambda x, w: torch.hypot(x, w.abs() + 1),
    lambda x, w: (x.abs() + 1) ** w + torch.xlogy(x, w * w + 1),
    lambda x, w: torch.where((x > 0) & ~(w > 1) | (x == w) ^ (x <= -1), x, 0.1 * w),
    lambda x, w: x.clamp(min=w) + x.clamp(-1, 0.5) + x.clamp_max(w) + w.clamp_min(0),
    lambda x, w: torch.lerp(x, w, 0.3) + torch.addcmul(x, x, w, value=3) + torch.addcdiv(x, w, x * x + 1),
    lambda x, w: (x - w).abs_().mul_(3).masked_fill(x > w, 2) + torch.sub(1 - x, w, alpha=3),
    lambda x, w: x + (x.round() - x).detach() + (x > w) * w + (x < w).to(x.dtype) + torch.ones_like(x),
    lambda x, w: x > w,
    lambda x, w: torch.atan2(x, w + 0.25) + (x / w).detach().nan_to_num(3, 4, -5) * x,
    lambda x, w: ((x > 0) * 2 - 1) * w + (w > 0).float(),
    lambda x, w: x,
    lambda x, w: sum(loss(x, w, reduction="none") for loss in (F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss)),
]


def assert_paths_agree(kernel_fn, dtype):
    generator = torch.Generator().manual_seed(0)
    x = torch.cat([torch.arange(-6, 6.5, 0.5), 2 * torch.randn(50, generator=generator)]).to(dtype).view(1, 1, -1)
    inputs = [x.requires_grad_(), torch.tensor([0, 1, -0.7], dtype=dtype).view(3, 1, 1).requires_grad_()]
    grad = torch.randn(1, 3, 75, generator=generator).to(dtype)
    results = []
    for path in ("fused", "tiled"):
        out = conv1d(*inputs, kernel_fn=kernel_fn, path=path) + 0 * sum(tensor.sum() for tensor in inputs)
        results.append([out, *torch.autograd.grad(out, inputs, grad)])
    tolerance = 1e-4 if dtype == torch.float32 else 1e-6  # PyTorch rounds a mask times a number to float32
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("functions", [BINARY[:9], BINARY[9:], [lambda x, w, f=f: f(x - w) for f in ACTIVATIONS]])
def test_many_operators_in_one_kernel(functions):
    assert_paths_agree(lambda x, w: sum((1 + k / 7) * f(x, w) for k, f in enumerate(functions)), torch.float64)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kernel_fn", BINARY + [lambda x, w, f=f: f(x - w) for f in [*ACTIVATIONS, *UNARY.values()]])
def test_each_operator(kernel_fn, dtype):
    assert_paths_agree(kernel_fn, dtype)


def each_function():
    sample = {("exp", torch.float32), ("log1p", torch.float32), ("cos", torch.float32), ("tanh", torch.float64)}
    for name in UNARY:
        for dtype in (torch.float32, torch.float64):
            yield pytest.param(
                name, dtype, marks=() if (name, dtype) in sample else pytest.mark.exhaustive, id=f"{name}-{dtype}"
            )


@pytest.mark.parametrize(("name", "dtype"), list(each_function()))
def test_accuracy_over_the_whole_range(name, dtype):
    info = torch.finfo(dtype)
    sizes = torch.logspace(math.log10(info.tiny) - 5, math.log10(info.max) - 0.01, 5000, dtype=torch.float64)
    sizes = torch.cat(
        [
            sizes,
            torch.linspace(0, 12, 5000),
            torch.linspace(12, 709, 5000),
            torch.arange(711, 760),
            torch.tensor([0, 1, inf, math.nan]),
        ]
    )
    x = torch.cat([sizes, -sizes]).to(dtype).view(1, 1, -1)
    with torch.no_grad():
        out = conv1d(x, x[..., :1], kernel_fn=lambda x, w: UNARY[name](x), reduce="max", path="fused")
    expected = UNARY[name](x.double()).to(dtype)
    # These go through exp(y), which magnifies the rounding of y by up to log(max).
    ulps = (
        2 * math.log(info.max)
        if name in ("exp2", "pow 1.7", "pow 11")
        else 20
        if name in ("asin", "acos", "atan")
        else 5
    )
    torch.testing.assert_close(out, expected, rtol=ulps * info.eps, atol=2 * info.tiny, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exp_against_exact_arithmetic(dtype):
    info = torch.finfo(dtype)
    low, high = math.log(1.5 * info.tiny), math.log(info.max) * (1 - 2 * info.eps)
    # The polynomial is worst, and the power of two changes, at the odd multiples of log(2) / 2.
    seams = (torch.arange(math.ceil(low / math.log(2)), high // math.log(2), dtype=torch.float64) + 0.5) * math.log(2)
    spread = [torch.linspace(*ends, 2000, dtype=torch.float64) for ends in ((low, high), (-1, 1))]
    near_zero = torch.tensor([0, info.tiny / 8, -info.tiny / 8, info.eps, -info.eps], dtype=torch.float64)
    x = torch.cat([seams - 1e-4, seams, seams + 1e-4, *spread, near_zero]).to(dtype)
    beyond = {-inf: 0, -info.max: 0, math.log(info.tiny) - 1: 0, high + 1e-3: inf, info.max: inf, inf: inf}

    def exp(x):
        x = x.view(1, 1, -1)
        return conv1d(x, x[..., :1], kernel_fn=lambda x, w: torch.exp(x), reduce="max", path="fused").view(-1)

    for argument, found in zip(x.tolist(), exp(x).tolist(), strict=True):
        exact = decimal.Decimal(argument).exp()
        last_place = decimal.Decimal(math.ldexp(info.eps, math.frexp(exact)[1] - 1))
        assert abs(decimal.Decimal(found) - exact) / last_place < 1.5, argument  # a CPU without FMA reaches 1.34
    *limits, undefined = exp(torch.tensor([*beyond, math.nan], dtype=dtype)).tolist()
    assert limits == list(beyond.values())
    assert math.isnan(undefined)


def test_threads_share_the_work_without_changing_it(request, monkeypatch):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr(build, "_WORK_PER_THREAD", 1)
    x, w = torch.randn(2, 4, 17, 9, requires_grad=True), torch.randn(6, 2, 3, 3, requires_grad=True)
    results = []
    for threads, path in ((1, "tiled"), (1, "fused"), (5, "fused")):
        torch.set_num_threads(threads)
        out = conv2d(x, w, padding=1, groups=2, kernel_fn=lambda x, w: -(x - w).abs(), path=path)
        results.append([out, *torch.autograd.grad(out.cos().sum(), [x, w])])
        torch.testing.assert_close(results[-1], results[0], rtol=1e-3, atol=1e-3)
    assert len(build.shares(2 * 17 * 9, 32, 10**6)) == 5
    assert x.untyped_storage().resizable()


@pytest.mark.parametrize("reduce", ["max", pytest.param("sum", marks=pytest.mark.exhaustive)])
def test_what_depends_on_w_alone_is_computed_once_per_weight(reduce):
    def kernel_fn(x, w):
        return x * torch.tanh(scale * w) + 0.3 / (1 + w * w)

    shapes = [(2, 4, 7, 6), (10, 2, 3, 2), ()]
    x, w, scale = inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    outs = [conv2d(x, w, groups=2, kernel_fn=kernel_fn, reduce=reduce, path=path) for path in ("fused", "tiled")]
    torch.testing.assert_close(*[[out, *torch.autograd.grad(out.cos().sum(), inputs)] for out in outs])
    assert programs.terms_loop(tracing.trace(kernel_fn, x.dtype).tape, False)[1] == 2
    assert programs.terms_loop(tracing.trace(lambda x, w: (x - 2 * w).exp(), x.dtype).tape, True) is None


def test_anomaly_detection_keeps_the_path_and_finds_a_nan():
    x, w = torch.ones(1, 1, 4, requires_grad=True), torch.ones(1, 1, 2)
    with torch.autograd.set_detect_anomaly(True):
        out = conv1d(x, w, kernel_fn=lambda x, w: -(x - w).abs(), path="fused")
        with pytest.raises(RuntimeError, match="returned nan"), pytest.warns(UserWarning, match="Fused"):
            out.backward(torch.full_like(out, math.nan))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_convolves_after_the_parent_used_threads(request, monkeypatch):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr(build, "_WORK_PER_THREAD", 1)
    torch.set_num_threads(2)
    x, w = torch.randn(1, 1, 300), torch.randn(1, 1, 2)

    def convolve(_):
        return conv1d(x, w, kernel_fn=lambda x, w: -(x - w).abs(), path="fused")

    expected = convolve(None)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    (found,) = torch.utils.data.DataLoader([0], collate_fn=convolve, **options)
    assert torch.equal(found, expected)


def test_numbers_are_arguments_so_a_schedule_compiles_once():
    tapes = {tracing.trace(lambda x, w, t=t: (x - w).abs() / t, torch.float32).tape for t in (0.9, 0.8, 3, 7)}
    assert len(tapes) == 1


def test_the_inner_loop_is_vectorised():
    tape = tracing.trace(lambda x, w: torch.exp(x - w), torch.float32).tape
    loop = build.build.__wrapped__  # past the caches, which keep no LLVM code
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "build", loop)
        patch.setattr(build, "_sources", lambda: "")
        patch.setattr(numba.core.ccallback.CFunc, "enable_caching", lambda self: None)
        code = programs.forward_loop.__wrapped__(tape, "sum").compiled.inspect_llvm()
    assert "fsub <" in code
    assert "fsub float" not in code
    assert "expf" not in code


SCALE = torch.ones((), requires_grad=True)


class NumPyBackward(StraightThrough):
    @staticmethod
    def backward(ctx, grad):
        return grad * float(ctx.saved_tensors[0].detach().numpy().mean()), grad


def swallows(x, w):
    try:
        return x.cumsum(-1)
    except Exception:
        return x


@pytest.mark.parametrize(
    ("kernel_fn", "reason"),
    [
        (lambda x, w: torch.lgamma(x * w), "calls lgamma"),
        (lambda x, w: (x * w).softmax(-1), "softmax"),
        (lambda x, w: x * w / x.shape[-1], "`shape`"),
        (lambda x, w: x * w if (x > 0).all() else x, "calls all"),
        (lambda x, w: x * torch.rand(()), "random numbers"),
        (lambda x, w: x * w * torch.ones(2), r"float32\[2\], which is not one real number"),
        (lambda x, w: ((x > 0) + torch.tensor(True)) * w, r"bool\[\], which is not one real number"),
        (lambda x, w: x.double() * w, "another shape, dtype or device"),
        (lambda x, w: x.detach().view(torch.int32).float() * w, "a dtype in view"),
        (lambda x, w: x.div(w, rounding_mode="floor"), "div with arguments"),
        (lambda x, w: StraightThrough.apply(x * w, SCALE), "autograd.Function"),
        (lambda x, w: (x * w).exp().mul_(2), "modified by an inplace operation"),
        (NumPyBackward.apply, "NumPy"),
        (swallows, "cumsum"),
    ],
)
def test_what_cannot_be_fused_is_tiled_and_explained(kernel_fn, reason):
    x, w = torch.rand(1, 1, 5), torch.rand(1, 1, 2)
    state = torch.get_rng_state()
    assert conv1d.explain(x, w, kernel_fn=kernel_fn).path == "tiled"
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(ValueError, match=reason):
        conv1d(x, w, kernel_fn=kernel_fn, path="fused")
    assert conv1d(x, w, kernel_fn=kernel_fn).shape == (1, 1, 4)


@pytest.mark.parametrize("trouble", ["none", "truncated", "one byte", "index", "unwritable"])
def test_the_disk_cache(tmp_path, monkeypatch, trouble):
    from torchsan.ops.fused.expression import Program, argument
    from torchsan.ops.fused.summation import _add_loop

    def run():
        loop = build.build.__wrapped__(_add_loop, torch.float32, add=Program.of(argument(0) + argument(1)))
        x = torch.ones(100)
        loop(x, torch.tensor([x.data_ptr()] * 3), 3, torch.empty(64), 64, 0, 100)
        assert (x == 3).all()
        return loop.compiled.cache_hits

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    if trouble == "unwritable":  # permissions would not stop root
        monkeypatch.setattr(os, "makedirs", lambda *_, **__: os.mkdir(tmp_path / "no" / "such"))
    assert run() == 0
    if trouble not in ("none", "unwritable"):
        (file,) = tmp_path.rglob("*.nbi" if trouble == "index" else "*.nbc")
        data = bytearray(file.read_bytes())
        data[len(data) // 8] ^= 0xFF  # in the machine code, which unpickles as before
        file.write_bytes(data if trouble == "one byte" else data[:50])
        assert run() == 0
    assert run() == (trouble != "unwritable")


SCRIPT = """
import sys, torch, torchsan
if sys.argv[1] == "hidden":
    sys.modules["numba"] = None
x, w, kernel_fn = torch.arange(4.0).view(1, 1, 4), torch.ones(1, 1, 2), getattr(torch, sys.argv[2])
assert torchsan.add_n([torch.ones(1000, 1000)] * 5).eq(5).all()
print(torchsan.conv1d(x, w, kernel_fn=kernel_fn).flatten().tolist(), torchsan.conv1d.explain(x, w, kernel_fn=kernel_fn))
"""


def start(cache, *arguments):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, *arguments], env=environment, stdout=subprocess.PIPE, text=True
    )


def test_everything_works_without_numba(tmp_path):
    output = start(tmp_path, "hidden", "add").communicate()[0]
    assert output.startswith("[3.0, 5.0, 7.0] tiled: numba cannot be imported")


@pytest.mark.exhaustive
def test_processes_that_share_a_cache_get_their_own_kernels(tmp_path):
    expected = {"add": "[3.0, 5.0, 7.0] fused", "sub": "[-1.0, 1.0, 3.0] fused"}
    for _ in range(2):
        for name, process in [(name, start(tmp_path, "present", name)) for name in [*expected] * 2]:
            assert process.communicate()[0].startswith(expected[name])
    assert len(list(tmp_path.rglob("*.nbi"))) == len(list(tmp_path.rglob("*.nbc"))) == 3
