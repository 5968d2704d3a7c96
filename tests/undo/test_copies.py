"""What `protect` copies, and memory that others get after a save."""

import copy
import ctypes
import multiprocessing
import pickle
import warnings

import numpy as np
import pytest
import torch
from support.memory import peak_bytes
from torch import nn

import torchsan

SIDE = 256
WEIGHT = SIDE * SIDE * 4


def dense():
    weight = nn.Parameter(torch.randn(SIDE, SIDE) / 16)
    return (lambda h: weight @ h), weight.data


def both_ways():
    weight = nn.Parameter(torch.randn(SIDE, SIDE) / 16)
    return (lambda h: weight @ (weight.t() @ h)), weight.data


def from_numpy():
    array = (torch.randn(SIDE, SIDE) / 16).numpy().copy()
    return (lambda h: torch.from_numpy(array) @ h), array


def sparse(layout):
    matrix = (torch.randn(SIDE, SIDE) / 16).to_sparse(layout=layout)
    return (lambda h: torch.sparse.mm(matrix, h)), matrix.values().data


LAYERS = {
    "dense": dense,
    "with its transpose": both_ways,
    "numpy": from_numpy,
    "coo": lambda: sparse(torch.sparse_coo),
    "csr": lambda: sparse(torch.sparse_csr),
}
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_an_unchanged_weight_is_copied_once_for_all_blocks(make):
    layer, _ = make()
    cell = torchsan.protect()(lambda h: layer(h).tanh())

    def unroll(steps):
        h = torch.ones(SIDE, 1, requires_grad=True)
        for _ in range(steps):
            h = cell(h)
        h.sum().backward(retain_graph=True)

    assert peak_bytes(lambda: unroll(22)) - peak_bytes(lambda: unroll(2)) < WEIGHT


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_no_copy_is_used_again_after_a_write_that_nothing_counts(make):
    def gradient(is_protected):
        torch.manual_seed(0)
        layer, values = make()
        x, total = torch.ones(SIDE, 1, requires_grad=True), 0
        losses = []
        for step in range(5):
            if is_protected:
                losses.append(torchsan.protect()(layer)(x).sum())
            else:
                total = total + torch.autograd.grad(layer(x).sum(), x)[0]
            values[-1] += step % 2
        return torch.autograd.grad(sum(losses), x)[0] if is_protected else total

    torch.testing.assert_close(gradient(True), gradient(False), rtol=1e-4, atol=1e-3)


def test_a_backward_cannot_spoil_the_copy_that_another_block_shares():
    class Spoiler(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight, weight.t())
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            return ctx.saved_tensors[0].mul_(grad), None

    x, weight = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    (sum(torchsan.protect()(Spoiler.apply)(x, weight) for _ in range(3)) * 2).sum().backward()
    assert x.grad.unique().tolist() == [6]


def test_what_only_the_graph_has_is_not_copied():
    w = torch.ones(SIDE, SIDE, requires_grad=True)
    block = torchsan.protect()
    block.__enter__()
    loss = w.exp().sum()
    assert peak_bytes(block.__exit__) < WEIGHT
    loss.backward()


def test_a_write_through_a_storage_object_after_the_block():
    w = torch.zeros(3, requires_grad=True)
    with torchsan.protect():
        y = w.exp()
        loss, storage = y.sum(), y.untyped_storage()
        del y
    storage.fill_(0)
    assert torch.autograd.grad(loss, w)[0].tolist() == [1, 1, 1]


def in_child(target):
    with warnings.catch_warnings(action="ignore"):  # of forking while there are threads
        child = multiprocessing.get_context("fork").Process(target=target)
        child.start()
    child.join()


def sent_to_a_child(x):
    from torch.multiprocessing.reductions import reduce_storage

    reduce_storage(x.untyped_storage())  # as `queue.put(x)` does
    in_child(x.data.zero_)


SHARINGS = {
    "share_memory_": lambda x: in_child(x.share_memory_().data.zero_),
    "of a view": lambda x: in_child(x[1:].share_memory_().data.zero_),
    "of the storage": lambda x: (x.untyped_storage().share_memory_(), in_child(x.data.zero_)),
    "sent": sent_to_a_child,
    "address of the storage": lambda x: ctypes.memset(x.untyped_storage().data_ptr(), 0, x.nbytes),
    "array": lambda x: np.asarray(x).fill(0),
}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("share_and_write", SHARINGS.values(), ids=SHARINGS)
@pytest.mark.parametrize("block", [torchsan.protect, torchsan.watch])
def test_memory_that_others_get_after_the_save(block, share_and_write):
    w, x = torch.ones(3, requires_grad=True), torch.ones(3)
    with block() as report:
        loss = (w * x).sum()
        share_and_write(x)
        loss.backward()
    assert x[-1] == 0
    if report is None:
        assert w.grad.tolist() == [1, 1, 1]
    else:
        assert [each.kind for each in report.findings] == ["untracked-write"]


class Holder(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.blocks = [torchsan.protect(), torchsan.watch(), torchsan.frozen(self)]

    @torchsan.protect()
    def forward(self, x):
        return x.exp().add_(1)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_module_that_holds_blocks_can_be_copied(duplicate, is_open):
    module, x = Holder(), torch.zeros(1, requires_grad=True)
    protecting, watching, freezing = module.blocks
    if is_open:
        with protecting, watching, freezing:
            twin = duplicate(module)
    else:
        twin = duplicate(module)
    protecting, watching, freezing = twin.blocks
    with protecting:
        y = x.exp().add_(1)
    assert torch.autograd.grad(y + twin(x), x)[0] == 2
    table = torch.ones(2)
    with watching as report:
        table[[0]].add_(1)
    assert [each.kind for each in report.findings] == ["lost-write"]
    with freezing, pytest.raises(RuntimeError, match="frozen"):
        module.bias.data.zero_()
        assert module.bias == 0
        twin.bias.data.zero_()
    assert module.bias == 0
