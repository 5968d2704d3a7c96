import functools
import operator
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.memory import peak_bytes
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode

import torchsan
from torchsan import add_n
from torchsan.ops import fused

DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int32,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.cdouble,
]
LARGE = (601, 803)  # more than a block, and nine of them are enough for the fused loop


@pytest.fixture(params=["numba", "no numba"])
def either_way(request, monkeypatch):
    if request.param == "numba":
        pytest.importorskip("numba")
    else:
        monkeypatch.setattr(fused, "why_unavailable", lambda: "hidden by the test")


@given(
    st.lists(
        st.tuples(st.sampled_from([(), (1,), (3,), (2, 1), (2, 3), (0, 1, 1)]), st.sampled_from(DTYPES)),
        min_size=2,
        max_size=2,
    ),
    st.integers(1, 3),
    st.sampled_from([list, tuple, iter]),
)
def test_broadcasts_and_promotes_as_add_does(device, kinds, copies, container):
    a, b = (torch.randint(0, 4, shape, device=device).to(dtype) for shape, dtype in kinds)
    if (a.dtype == torch.float16 and b.is_complex() and not b.ndim) or (
        b.dtype == torch.float16 and a.is_complex() and not a.ndim
    ):
        return  # complex32, which PyTorch barely supports
    expected = (copies * (a.to(torch.cdouble) + b.to(torch.cdouble))).real.to((a + b).dtype)
    torch.testing.assert_close(add_n(container([a, b] * copies)), expected)


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_accumulates_in_float32(device, container, size, dtype):
    one = torch.ones(size, dtype=dtype, device=device)
    torch.testing.assert_close(add_n(container([2048 * one] + [one] * 1024)), 3072 * one, rtol=0, atol=0)


def test_one_operand_is_copied():
    for x in (torch.ones(2), torch.ones(5000)):
        for container in (list, iter):
            add_n(container([x])).zero_()
            assert x.all()


@pytest.mark.parametrize("shape", [(4, 4), (100, 100), (701, 701)])
@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("alias", ["none", "first", "last", "twice", "transposed", "shifted", "row", "strided"])
def test_out_may_alias_the_operands(device, either_way, shape, container, alias):
    memory = torch.randint(-9, 9, (shape[0] + 1, shape[1]), device=device).float()
    out, other = memory[1:], torch.randint(-9, 9, shape, device=device).float()
    if alias == "strided":
        out = torch.ones(*shape, 2, device=device)[..., 0]
    tensors = {
        "none": [other] * 9,
        "first": [out] + [other] * 9,
        "last": [other] * 9 + [out],
        "twice": [out, *[other] * 9, out],
        "transposed": [other] * 9 + [out.T],
        "shifted": [other] * 9 + [memory[:-1]],
        "row": [other] * 9 + [out[0]],
        "strided": [other, out, other],
    }[alias]
    expected, version = functools.reduce(operator.add, tensors), out._version
    assert add_n(container(tensors), out=out) is out
    assert torch.equal(out, expected)
    assert out._version > version


@pytest.mark.parametrize("threads", [1, 3])
def test_large_sums_match_add_bit_for_bit(either_way, threads, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    tensors = [torch.randn(LARGE).T for _ in range(19)]
    result = add_n(tensors)
    assert torch.equal(result, functools.reduce(operator.add, tensors))
    assert result.stride() == tensors[0].stride()
    assert all(tensor.untyped_storage().resizable() for tensor in [result, *tensors])


def test_the_dispatcher_sees_the_write(either_way):
    written = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func._schema.is_mutable and args[0].untyped_storage() is out.untyped_storage():
                written.append(args[0].numel())
            return func(*args, **(kwargs or {}))

    out = torch.ones(LARGE)
    with Spy():
        add_n([out] * 9, out=out)
    assert sum(written) == out.numel()


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize(
    ("count", "shape", "dtype"),
    [(20_000, (5, 5), torch.float32), (99, (3000,), torch.cdouble), (9, LARGE, torch.float32), (9, LARGE, torch.half)],
)
def test_scratch_memory_is_under_a_megabyte(either_way, container, count, shape, dtype):
    tensors, out = [torch.ones(shape, dtype=dtype)] * count, torch.empty(shape, dtype=dtype)
    if container is iter:
        tensors = tensors[:500]
    accumulator = 4 * out.numel() if container is iter else 0
    assert peak_bytes(lambda: add_n(container(tensors), out=out)) < 1e6 + accumulator


def test_a_generator_is_consumed_as_it_comes():
    def parts():
        buffer = torch.zeros(2)
        for k in range(4):
            yield buffer.fill_(k)
            tensor = torch.ones(2)
            reference = weakref.ref(tensor)
            yield tensor
            del tensor
            assert reference() is None

    assert add_n(parts()).tolist() == [10, 10]


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("out", ["none", "operand", "other", "view"])
@pytest.mark.parametrize("shape", [(2, 3), (1,)])
def test_gradients(device, container, out, shape):
    def function(a, b):
        base = a * 2
        target = {"none": None, "operand": base, "other": a * 3, "view": base[:]}[out]
        total = add_n(container([base, b, torch.ones_like(a), base, b]), out=target)
        return total.square() + base

    inputs = [torch.randn(size, dtype=torch.float64, device=device, requires_grad=True) for size in ((2, 3), shape)]
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)


def test_gradients_of_mixed_dtypes_and_forward_mode():
    inputs = [torch.randn(2, dtype=dtype, requires_grad=True) for dtype in (torch.float64, torch.complex128)]
    assert gradcheck(lambda *tensors: add_n(tensors), inputs, check_forward_ad=True, check_batched_grad=True)


@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("in_place", [False, True])
def test_one_node_and_gradients_of_their_own(size, container, in_place):
    leaves = [torch.ones(size, requires_grad=True) for _ in range(50)]
    total = add_n(container(leaves), out=torch.zeros(size) if in_place else None)
    assert [node.variable for node, _ in total.grad_fn.next_functions if node] == leaves
    (total * 2).sum().backward()
    leaves[0].grad.zero_()
    assert all((leaf.grad == 2).all() for leaf in leaves[1:])


def test_autograd_notices_the_write(either_way):
    saved = torch.zeros(LARGE, requires_grad=True).exp()
    with torch.no_grad():
        add_n([saved] * 9, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


@pytest.mark.parametrize("shape", [(2,), LARGE])
@pytest.mark.parametrize("differentiable", [False, True])
def test_protect_sees_the_write(either_way, shape, differentiable):
    leaf = torch.zeros(shape, requires_grad=True)
    with torchsan.protect():
        saved = leaf.exp()
        with torch.set_grad_enabled(differentiable):
            add_n([saved] * 9, out=saved)
    saved.sum().backward()
    assert (leaf.grad == (9 if differentiable else 1)).all()


def test_refuses_an_operand_whose_history_changed_after_it_was_added():
    def parts():
        buffer = torch.zeros(2)
        for _ in range(2):
            yield buffer.copy_(torch.ones(2, requires_grad=True))

    with pytest.raises(RuntimeError, match=r"tensors\[0\].*yield a clone"):
        add_n(parts())


def test_vmap_and_compile():
    def function(a, b):
        target = a + 1
        add_n([target, b, target], out=target)
        return add_n(t * 2 for t in (a, b.half(), target))

    a, b = torch.randn(4, 3), torch.randn(3)
    expected = 2 * a + 2 * b.half() + 2 * (2 * a + 2 + b)
    torch.testing.assert_close(torch.vmap(function, (0, None))(a, b), expected)
    torch.testing.assert_close(torch.compile(function, fullgraph=True, backend="aot_eager")(a, b), expected)


def test_sparse_meta_and_inference_tensors():
    sparse, dense = torch.eye(2).to_sparse(), torch.ones(2, 2)
    torch.testing.assert_close(add_n([sparse, sparse]), sparse + sparse)
    torch.testing.assert_close(add_n([sparse, dense, sparse]), dense + 2 * torch.eye(2))
    torch.testing.assert_close(add_n([dense, sparse]), dense + sparse)
    assert add_n([torch.tensor(1.0), dense.to("meta")]).is_meta
    with torch.inference_mode():
        out = torch.ones(LARGE)
        assert (add_n([out] * 9, out=out) == 9).all()
    with pytest.raises(RuntimeError, match="inference tensor"):
        add_n([out] * 9, out=out)


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda x: ([], x), ValueError, "tensors is empty"),
        (lambda x: ([x, x, 1], x), TypeError, r"tensors\[2\] must be a tensor, not int"),
        (lambda x: ([x, x, torch.ones(2)], x), ValueError, r"tensors\[2\] is float32\[2\].*shape \[\d+\]"),
        (lambda x: ([x, x.to("meta")], x), ValueError, r"tensors\[1\] is on meta"),
        (lambda x: ([x, x[None]], x), ValueError, r"out has shape \[\d+\], but the sum has shape \[1, "),
        (lambda x: ([x, x * 1j], x), TypeError, "cannot hold"),
        (lambda x: ([x, x], x[:1].expand(x.shape)), ValueError, "expanded"),
        (lambda x: ([x, x], [x]), TypeError, "out must be a tensor"),
        (lambda x: ([x, x], x.requires_grad_()), RuntimeError, "leaf"),
        (lambda x: ([x, x], x.requires_grad_()[:]), RuntimeError, "view of a leaf"),
    ],
)
def test_errors_come_before_any_write(container, size, arguments, error, message):
    x = torch.ones(size)
    tensors, out = arguments(x)
    with pytest.raises(error, match=message):
        add_n(container(tensors), out=out)
    assert (x == 1).all()
    assert x._version == 0


def test_a_gradient_of_zeros_that_has_no_memory(either_way):
    x = torch.ones(300, 300, requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert add_n([zeros, x.detach(), zeros]).eq(1).all()


def test_an_inference_tensor_is_refused_before_it_is_written():
    with torch.inference_mode():
        out = torch.zeros(3)
    with pytest.raises(RuntimeError, match="inference tensor"):
        add_n([torch.ones(3)] * 2, out=out)
    assert not out.any()
