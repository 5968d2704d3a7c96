"""CuPy, Triton and cuDNN themselves, which test_foreign_code.py imitates. The stand-in has the layers but no cuDNN."""

import copy

import pytest
import torch
from support.oracle import cloning_every_save
from support.sameness import assert_undisturbed
from torch import nn

import torchsan

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")]
needs_a_gpu = pytest.mark.simcuda_lacks("CuPy and Triton")


def scale_by_triton(source, out, factor):
    pytest.importorskip("triton")
    from support.triton_kernels import scale

    scale[(1,)](source, out, factor, source.numel(), BLOCK=256)


def cupy():
    return pytest.importorskip("cupy")


ZEROING = {
    "Triton": lambda y: scale_by_triton(y, y, 0.0),
    "CuPy by the array interface": lambda y: cupy().asarray(y).fill(0),
    "CuPy by DLPack": lambda y: cupy().from_dlpack(y).fill(0),
}


@needs_a_gpu
@pytest.mark.parametrize("write", ZEROING.values(), ids=ZEROING)
def test_a_kernel_s_write_to_a_saved_tensor_is_found_and_undone(write):
    def gradient():
        w = torch.zeros(3, device="cuda", requires_grad=True)
        y = w.exp()
        write(y.detach())
        return torch.autograd.grad(y.sum(), w)[0].tolist()

    assert gradient() == [0, 0, 0]
    with torchsan.watch() as report:
        assert gradient() == [0, 0, 0]
    assert ([(each.kind, each.location.path) for each in report.findings], report.faults) == (
        [("untracked-write", __file__)],
        [],
    )
    assert torchsan.protect()(gradient)() == [1, 1, 1]


@needs_a_gpu
def test_a_write_by_cupy_to_its_own_array_is_found_and_undone():
    def gradient():
        theirs, w = cupy().ones(3, "float32"), torch.ones(3, device="cuda", requires_grad=True)
        loss = (w * torch.as_tensor(theirs, device="cuda")).sum()
        theirs.fill(0)
        return torch.autograd.grad(loss, w)[0].tolist()

    with torchsan.watch() as report:
        assert gradient() == [0, 0, 0]
    assert [each.kind for each in report.findings] == ["untracked-write"]
    assert torchsan.protect()(gradient)() == [1, 1, 1]


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = torch.empty_like(x)
        scale_by_triton(x, out, 3.0)
        return out

    @staticmethod
    def backward(ctx, grad):
        out = torch.empty_like(grad)
        scale_by_triton(grad.contiguous(), out, 3.0)
        return out


@needs_a_gpu
def test_a_function_of_triton_kernels_trains_undisturbed():
    def train():
        layer, x = nn.Linear(8, 8).cuda(), torch.randn(4, 8, device="cuda")
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        for _ in range(20):
            optimizer.zero_grad()
            Triple.apply(layer(x).tanh()).square().mean().backward()
            optimizer.step()
        return list(layer.parameters())

    assert_undisturbed(train)


RNNS = [nn.RNN, nn.GRU, nn.LSTM]


@pytest.mark.parametrize("is_half", [False, True])
@pytest.mark.parametrize("kind", RNNS)
def test_cudnn_s_recurrent_layers_train_undisturbed(kind, is_half):
    def train():
        rnn, x = kind(4, 8, 2, bidirectional=True).cuda(), torch.randn(5, 3, 4, device="cuda")
        optimizer, target = torch.optim.Adam(rnn.parameters()), copy.deepcopy(rnn)
        for _ in range(4):
            optimizer.zero_grad()
            rnn.flatten_parameters()
            target.flatten_parameters()
            with torch.autocast("cuda", enabled=is_half):
                loss = (rnn(x)[0] - target(x * 2)[0].detach()).square().mean()
            loss.backward(retain_graph=True)
            loss.backward()  # cuDNN writes to its saved reserve in each pass
            optimizer.step()
        return list(rnn.parameters())

    assert_undisturbed(train)


@pytest.mark.parametrize("kind", RNNS)
def test_a_frozen_recurrent_layer_may_be_flattened(kind):
    teacher = copy.deepcopy(kind(2, 2).cuda())
    with torchsan.frozen(teacher):
        teacher.flatten_parameters()
        teacher(torch.ones(3, 1, 2, device="cuda"))
        with pytest.raises(RuntimeError, match="weight_hh_l0"):
            teacher.weight_hh_l0.data.zero_()


@pytest.mark.parametrize("written", ["weight", "output", "input"])
@pytest.mark.parametrize("kind", RNNS)
def test_protect_restores_what_cudnn_s_backward_reads(kind, written):
    def gradients(block, writes):
        torch.manual_seed(0)
        rnn, x = kind(4, 8).cuda(), torch.randn(5, 3, 4, device="cuda", requires_grad=True)
        with block():
            given = x * 1
            output = rnn(given)[0]
            loss = output.sum()
            if writes:
                {"weight": rnn.weight_hh_l0, "output": output, "input": given}[written].detach().mul_(2)
            return torch.autograd.grad(loss, [x, *rnn.parameters()])

    torch.testing.assert_close(gradients(torchsan.protect, True), gradients(torch.enable_grad, False))


def test_a_step_between_forward_and_backward_of_a_flattened_layer_names_the_step():
    rnn, x = nn.LSTM(4, 8).cuda(), torch.randn(5, 3, 4, device="cuda")
    optimizer = torch.optim.SGD(rnn.parameters(), 0.1)
    with torchsan.watch() as report, pytest.raises(RuntimeError, match="inplace"):
        loss = rnn(x)[0].sum()
        loss.backward(retain_graph=True)
        optimizer.step()
        loss.backward()
    assert ([each.kind for each in report.findings], report.faults) == (["stale-weights"], [])


@pytest.mark.parametrize("is_training", [True, False])
def test_cudnn_s_batch_norm_is_protected_and_its_statistics_can_be_frozen(is_training):
    def gradient(block):
        torch.manual_seed(0)
        norm, x = nn.BatchNorm2d(3).cuda().train(is_training), torch.randn(4, 3, 5, 5, device="cuda")
        w = torch.ones(3, device="cuda", requires_grad=True)
        with block():
            loss = (w * norm.running_var).sum() + norm(x * w[:, None, None]).sin().sum()
            norm.train()(x * 5)
            return torch.autograd.grad(loss, w)

    torch.testing.assert_close(gradient(torchsan.protect), gradient(cloning_every_save))
    norm = nn.BatchNorm2d(3).cuda()
    with torchsan.frozen(norm.running_mean), pytest.raises(RuntimeError, match="frozen"):
        norm(torch.randn(4, 3, 5, 5, device="cuda"))
