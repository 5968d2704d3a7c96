"""Indices on the host, memory that other libraries write, and weights that cuDNN moves."""

import contextlib
import ctypes
import importlib.util

import pytest
import torch
from torch import nn

import torchsan
from torchsan.source import ownership

HOST_WRITABLE = ["cpu", pytest.param("cuda", marks=pytest.mark.simcuda)]

HOST_INDICES = {
    "beside one on the device": lambda y: y.__setitem__((torch.arange(4), torch.arange(4, device=y.device)), 0),
    "after one on the device": lambda y: y.__setitem__((torch.arange(4, device=y.device), torch.arange(4)), 0),
    "alone": lambda y: y.__setitem__(torch.tensor([2]), 0),
    "a mask": lambda y: y.__setitem__(torch.eye(4, dtype=torch.bool), 0),
    "a list": lambda y: y.__setitem__(([0, 1, 2, 3], [3, 2, 1, 0]), 0),
}


@pytest.mark.parametrize("write", HOST_INDICES.values(), ids=HOST_INDICES)
def test_an_index_on_the_host(write, device):
    def gradient():
        w = torch.zeros(4, 4, device=device, requires_grad=True)
        y = w.exp()
        loss = y.sum()
        write(y)
        return torch.autograd.grad(loss, w)[0]

    with torchsan.watch() as report, pytest.raises(RuntimeError, match="inplace"):
        gradient()
    assert ([each.label for each in report.findings], report.faults) == (
        ["overwrites part of float32[4, 4]: 4 of 16 elements"],
        [],
    )
    assert torchsan.protect()(gradient)().unique().tolist() == [1]


@pytest.fixture
def launcher(tmp_path):
    """Installed code that takes a tensor's address for each launch, as Triton does."""
    path = tmp_path / "site-packages" / "launcher.py"
    path.parent.mkdir()
    path.write_text("import ctypes\ndef fill(t, byte):\n    ctypes.memset(t.data_ptr(), byte, t.nbytes)\n")
    assert not ownership.is_user_code(str(path))
    spec = importlib.util.spec_from_file_location("launcher", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def assert_found_and_undone(program, note):
    with torchsan.watch() as report:
        assert program() == [0, 0, 0]
    [finding] = report.findings
    assert (finding.kind, finding.location.path) == ("untracked-write", __file__)
    assert note in finding.notes[0]
    assert torchsan.protect()(program)() == [1, 1, 1]


def gradient_after(write, device):
    w = torch.zeros(3, device=device, requires_grad=True)
    y = w.exp()
    write(y.detach())
    return torch.autograd.grad(y.sum(), w)[0].tolist()


@pytest.mark.parametrize("device", HOST_WRITABLE)
def test_a_write_by_a_library_through_the_address(device, launcher):
    assert_found_and_undone(lambda: gradient_after(lambda y: launcher.fill(y, 0), device), "`data_ptr()`")


@pytest.mark.parametrize("device", HOST_WRITABLE)
def test_a_write_through_an_address_from_before_the_save(device):
    def program():
        w, x = torch.ones(3, device=device, requires_grad=True), torch.ones(3, device=device)
        address = x.data_ptr()
        loss = (w * x).sum()
        ctypes.memset(address, 0, x.nbytes)
        return torch.autograd.grad(loss, w)[0].tolist()

    assert_found_and_undone(program, "`data_ptr()`")


@pytest.mark.simcuda
def test_a_write_through_the_cuda_array_interface():
    def write(y):
        ctypes.memset(y.__cuda_array_interface__["data"][0], 0, y.nbytes)

    assert_found_and_undone(lambda: gradient_after(write, "cuda"), "another library shares")


@pytest.mark.parametrize("device", HOST_WRITABLE)
def test_a_write_by_the_library_that_a_tensor_came_from(device):
    theirs = torch.ones(3, device=device)
    address = theirs.data_ptr()

    def program():
        theirs.fill_(1)
        w = torch.ones(3, device=device, requires_grad=True)
        loss = (w * torch.from_dlpack(theirs)).sum()
        ctypes.memset(address, 0, theirs.nbytes)
        return torch.autograd.grad(loss, w)[0].tolist()

    assert_found_and_undone(program, "another library shares")


@pytest.mark.parametrize("device", HOST_WRITABLE)
def test_a_kernel_s_output_and_a_compared_address_cost_no_copy(device, launcher):
    w = torch.ones(3, device=device, requires_grad=True)
    with torchsan.protect():
        out = torch.empty(3, device=device)
        launcher.fill(out, 0)
        product = w * out
        assert out.data_ptr() != w.data_ptr()
        assert product.grad_fn._saved_other.untyped_storage() is out.untyped_storage()


def copy_natively(source, out):
    """As an extension does, where nothing sees it take the addresses."""
    address = torch._C.TensorBase.data_ptr
    with torch._C.DisableTorchFunction():
        ctypes.memmove(address(out), address(source), source.nbytes)


def forget_to_fill(out):
    out = torch.zeros_like(out)
    return len(out)


@pytest.mark.simcuda
def test_a_kernel_that_leaves_what_a_reused_block_held_is_no_finding():
    x = torch.randn(256, device="cuda")
    with torchsan.watch() as report:
        x.clone()  # and freed, so that the next tensor begins with these values
        out = torch.empty_like(x)
        copy_natively(x, out)
        print(out.sum())
    assert (report.findings, report.faults) == ([], [])


def test_a_python_function_that_does_not_fill_its_argument_is_no_kernel(device):
    with torchsan.watch() as report:
        out = torch.empty(4, device=device)
        forget_to_fill(out)
        print(out.sum())
    assert [each.kind for each in report.findings] == ["uninitialized-read"]


@pytest.fixture
def flatten():
    """cuDNN's own step in `flatten_parameters`, which the stand-in lacks."""

    def move(weights, *settings):
        flat = torch.cat([each.reshape(-1) for each in weights])
        for weight, part in zip(weights, flat.split([each.numel() for each in weights]), strict=True):
            weight.set_(part.view_as(weight))
        return flat

    @torch.no_grad()
    def flatten(rnn):
        torch._cudnn_rnn_flatten_weight(rnn._flat_weights, 4, 2, 3, 2, 0, 1, False, False)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_cudnn_rnn_flatten_weight", move, "CUDA")
        yield flatten


@pytest.mark.simcuda
@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
def test_frozen_weights_may_be_flattened_and_stay_frozen(flatten):
    teacher = nn.GRU(2, 2).cuda()
    before = teacher.weight_hh_l0.detach().clone()
    with torchsan.frozen(teacher):
        flatten(teacher)
        assert teacher.weight_hh_l0.storage_offset()
        with pytest.raises(RuntimeError, match=r"GRU\.weight_hh_l0"):
            teacher.weight_hh_l0.data.zero_()
    assert torch.equal(teacher.weight_hh_l0, before)


@pytest.mark.simcuda
@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
def test_a_weight_that_was_saved_before_it_was_flattened_is_protected(flatten):
    rnn, x = nn.GRU(2, 2).cuda(), torch.ones(6, 2, device="cuda", requires_grad=True)
    expected = rnn.weight_hh_l0.detach().clone()
    with torchsan.protect():
        loss = (x * rnn.weight_hh_l0).sum()
        flatten(rnn)
        rnn.weight_hh_l0.detach().zero_()
        assert torch.equal(torch.autograd.grad(loss, x)[0], expected)


@pytest.mark.parametrize("is_same", [True, False])
def test_a_frozen_tensor_may_move_only_to_the_same_values(is_same, device):
    x = torch.ones(3, device=device)
    with torchsan.frozen(x), contextlib.nullcontext() if is_same else pytest.raises(RuntimeError, match="set_"):
        x.set_(torch.full_like(x, 1 if is_same else 2))
    assert x.tolist() == [1, 1, 1]
