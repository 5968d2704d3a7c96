import numpy as np
import pytest
import torch
import torch._dynamo
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from torch.autograd import gradcheck, gradgradcheck

from torchsan import at

UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}
METHODS = ["set", *UFUNCS]
S = np.s_


def oracle(method, array, index, value):
    result = array.copy()
    if method == "set":
        result[index] = value
    else:  # through flat positions, since ufunc.at mishandles some indices that NumPy's indexing takes
        places = np.asarray(np.arange(array.size).reshape(array.shape)[index])
        UFUNCS[method].at(result.reshape(-1), places.ravel(), np.broadcast_to(value, places.shape).ravel())
    return result


@st.composite
def indexed(draw):
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    items, dim = [], 0
    while dim < len(shape) and draw(st.integers(0, 9)):
        size = shape[dim]
        kind = draw(st.sampled_from(["slice", "int", "array", "array", "mask", "new", "bool", "..."]))
        if kind == "new":
            items.append(None)
        elif kind == "bool":
            items.append(draw(st.booleans()))
        elif kind == "..." and not any(item is ... for item in items):
            items.append(...)
            dim = draw(st.integers(dim, len(shape)))
        elif kind == "mask":
            count = draw(st.integers(1, len(shape) - dim))
            items.append(draw(hnp.arrays(bool, shape[dim : dim + count])))
            dim += count
        else:
            places = st.integers(-size, size - 1) if size else None
            arrays = size and hnp.arrays(int, st.sampled_from([(), (0,), (1,), (3,), (3,), (2, 1)]), elements=places)
            items.append(
                draw(places if kind == "int" and size else arrays if kind == "array" and size else st.slices(size))
            )
            dim += 1
    if any(item is ... for item in items):
        items += [slice(None)] * (len(shape) - dim)
    return shape, tuple(items)


@settings(max_examples=400)
@given(indexed(), st.sampled_from(["numpy", "torch"]), st.integers(0, 5), st.integers(0, 99))
def test_every_index_agrees_with_numpy(device, case, spelling, dropped, seed):
    shape, index = case
    rng = np.random.default_rng(seed)
    array = np.array(rng.integers(-4, 5, shape), dtype=float)
    x = torch.tensor(array.T.copy(), device=device).permute(list(range(len(shape)))[::-1])
    ours = tuple(
        torch.tensor(i, device=device) if spelling == "torch" and isinstance(i, np.ndarray) else i for i in index
    )
    try:
        expected = array[index]
    except IndexError:
        with pytest.raises(IndexError, match=r"at: .*x is float64"):
            at(x)[ours].get()
        return
    np.testing.assert_array_equal(at(x)[ours].get().cpu().numpy(), expected, strict=True)
    value = np.array(rng.integers(-4, 5, np.shape(expected)[dropped:]), dtype=float)
    for method in METHODS:
        result = getattr(at(x)[ours], method)(torch.tensor(value, device=device))
        np.testing.assert_array_equal(result.cpu().numpy(), oracle(method, array, index, value), strict=True)
        result.fill_(99)
    at(x)[ours].get().fill_(99)
    np.testing.assert_array_equal(x.cpu().numpy(), array)


@pytest.mark.parametrize(
    "index",
    [
        [],
        range(3, 0, -2),
        [[0, 1], [1, 1]],
        ((0, 1), (2, 2)),
        [True, False, True, True],
        np.int32(2),
        np.arange(4, dtype=np.uint8)[::-1],
        np.array([1, 0], dtype=">i2"),
        [np.int64(1), 2],
        S[np.int64(1) :, np.int8(0)],
    ],
    ids=str,
)
def test_other_spellings(index):
    array = np.arange(12.0).reshape(4, 3)
    np.testing.assert_array_equal(at(torch.tensor(array))[index].add(0.1), oracle("add", array, index, 0.1))


def test_a_byte_tensor_is_a_mask_as_in_pytorch():
    assert at(torch.arange(3))[torch.tensor([0, 1, 1], dtype=torch.uint8)].get().tolist() == [1, 2]


INDICES = [S[1:, ::-1], S[[0, 2, 0, 0], 1:], S[:, torch.tensor([True, False, True])]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("index", INDICES, ids=["slices", "repeats", "mask"])
def test_gradients(device, method, index):
    torch.manual_seed(0)
    x = torch.randn(3, 3, dtype=torch.float64, device=device, requires_grad=True)
    for shape in (at(x)[index].get().shape, ()):
        value = torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)

        def update(x, value):
            return getattr(at(x)[index], method)(value).square().sum() + at(x)[index].get().square()

        assert gradcheck(update, (x, value), fast_mode=True)
        assert gradgradcheck(update, (x, value), fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_products_have_gradients_at_repeated_zeros(dtype):
    x = torch.tensor([0.0, 2], dtype=dtype, requires_grad=True)
    value = torch.tensor([0.0, 3, 0, 0, 5], dtype=dtype, requires_grad=True)
    for check in (gradcheck, gradgradcheck):
        assert check(lambda x, value: at(x)[[0, 1, 1, 1, 0]].multiply(value), (x, value))


def test_an_infinity_outside_the_mask_stays_out_of_the_gradient():
    value = torch.tensor(2.0, requires_grad=True)
    at(torch.tensor([3.0, torch.inf]))[[True, False]].multiply(value)[0].backward()
    assert value.grad == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("in_dims", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)], ids=str)
def test_vmap(method, in_dims):
    torch.manual_seed(0)
    batches = torch.randn(3, 4, 2), torch.randint(-4, 4, (3, 5)), torch.randn(3, 5, 2)

    def update(x, index, value):
        x = getattr(at(x)[index, ::-1], method)(value)
        return getattr(at(x)[x > 0], method)(value[0, 0]) + at(x)[index].get().sum()

    def take(k):
        return [batch[0 if dim is None else k] for batch, dim in zip(batches, in_dims, strict=True)]

    result = torch.vmap(update, in_dims)(*take(slice(None)))
    torch.testing.assert_close(result, torch.stack([update(*take(k)) for k in range(3)]))


def everything(x, index, value):
    results = [at(x)[index].get(), at(x)[::-1, None, -1].get(), at(x)[x > 0].set(0.5), at(x)[..., [0, 0]].add(1)]
    results.append(at(x)[:, index >= 0].multiply(value[0]))
    return [*results, at(x)[np.array([1, 1])].add(2), *[getattr(at(x)[index, 1:], method)(value) for method in METHODS]]


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.exhaustive)])
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)  # newer releases do this under fullgraph
@pytest.mark.exhaustive
def test_compiles_whole(backend):
    torch.manual_seed(0)
    inputs = torch.randn(4, 3, requires_grad=True), torch.tensor([0, -1, 3]), torch.randn(3, 2)
    results = [
        function(*inputs) for function in (torch.compile(everything, fullgraph=True, backend=backend), everything)
    ]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(sum(r.square().sum() for r in rs), inputs[0]) for rs in results])


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("method", METHODS)
def test_keeps_the_dtype(device, dtype, method):
    result = getattr(at(torch.tensor([0, 1, 1], dtype=dtype, device=device))[[0, 0, 1]], method)(1)
    expected = torch.tensor(oracle(method, np.array([0, 1, 1]), [0, 0, 1], 1), device=device).to(dtype)
    torch.testing.assert_close(result, expected)


def test_keeps_the_memory_format():
    x = torch.zeros(2, 3, 4, 4).to(memory_format=torch.channels_last)
    assert at(x)[:, 1:2].add(1).stride() == x.stride()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: at([1]), TypeError, "x must be a tensor, not list"),
        (lambda x: at(x)[2], IndexError, r"index 2 is out of range for dimension 0 of size 2 \(x is int64\[2, 3\]\)"),
        (lambda x: at(x)[:, [0, -4]], IndexError, "index -4 is out of range for dimension 1"),
        (lambda x: at(x)[0, 0, 0], IndexError, "names 3 dimensions"),
        (lambda x: at(x)[..., ...], IndexError, "more than one"),
        (lambda x: at(x)[::0], IndexError, "step 0"),
        (lambda x: at(x)[[0.5]], TypeError, "integers or booleans"),
        (lambda x: at(x)["a"], TypeError, "not str"),
        (lambda x: at(x)[[[0], [0, 1]]], IndexError, "ragged"),
        (lambda x: at(x)[[True]], IndexError, r"mask of shape \[1\]"),
        (lambda x: at(x)[[0, 1], [0, 1, 2]].set(0), IndexError, r"\[2\] and \[3\]"),
        (lambda x: at(x)[0].set([1, 2]), ValueError, r"value has shape \[2\].* selected \[3\]"),
        (lambda x: at(x)[0].add(0.5), TypeError, "cannot hold"),
        (lambda x: at(x)[0].add(None), TypeError, "not NoneType"),
        (lambda x: at(x).__setitem__(0, 1), TypeError, "never changes x"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.zeros(2, 3, dtype=torch.int64))


@pytest.mark.parametrize("index", [[0, slice(None)], [..., 0], [None, [1, 0]]])
def test_a_list_that_cannot_be_an_array_is_a_tuple(index):
    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(at(torch.tensor(x))[index].add(1), oracle("add", x, tuple(index), 1))


@pytest.mark.parametrize(("method", "bounds"), [("min", [300, 7]), ("max", [-1, 107])])
def test_a_bound_outside_the_dtype_does_not_wrap_around(device, method, bounds):
    x = torch.tensor([100, 100], dtype=torch.uint8, device=device)
    assert getattr(at(x)[[0, 1]], method)(bounds).tolist() == [100, bounds[1]]


@pytest.mark.parametrize("method", ["min", "max"])
def test_a_nan_in_another_row_keeps_its_gradient(device, method):
    x = torch.tensor([torch.nan, 1, 2], device=device, requires_grad=True)
    getattr(at(x)[[1, 1]], method)(1).sum().backward()
    torch.testing.assert_close(x.grad.cpu(), torch.tensor([1, 1 / 3, 1]))


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float16, 2.0**9), (torch.float32, 2.0**70)])
def test_repeated_factors_do_not_overflow_before_the_product_does(device, dtype, factor):
    x = torch.tensor([0, 1 / factor], dtype=dtype, device=device)
    assert at(x)[[0, 0, 1, 1]].multiply(factor).tolist() == [0, factor]
