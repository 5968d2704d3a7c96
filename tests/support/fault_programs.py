"""Small programs that between them pass through every entry point of torchsan, for `fault_injection.py`."""

import copy
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def leaf():
    return torch.tensor([0.5, 1.0, 1.5], requires_grad=True)


def gradient(loss, weight):
    loss.sum().backward()
    return weight.grad.tolist()


def training():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.ReLU(inplace=True))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.randn(4, 3)).sum().backward()
        optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    return model[0].weight.tolist()


def counted_write():
    weight = leaf()
    result = weight.exp()
    result[1:] += 1
    return gradient(result, weight)


def uncounted_write():
    weight = leaf()
    result = weight.exp()
    result.data[[0, 2]] = 5
    return gradient(result, weight)


def write_by_numpy():
    weight, factor = leaf(), torch.ones(3)
    early = weight * factor
    array = factor.numpy()
    late = weight * factor
    array[0] = 7
    return gradient(early + late + weight * torch.from_numpy(array), weight)


def writes_past_the_dispatcher():
    weight, factors = leaf(), [torch.ones(3) for _ in range(4)]
    loss = sum(weight * each for each in factors)
    factors[0].data = torch.zeros(3)
    factors[1].apply_(lambda value: value + 1)
    torch.from_dlpack(factors[2]).add_(2)
    factors[3].share_memory_().untyped_storage()[0:4].fill_(0)
    return gradient(loss, weight), factors[0].data_ptr() % 4


def freed_storage():
    weight, factor = leaf(), torch.ones(3)
    loss = weight * factor
    factor.untyped_storage().resize_(0)
    factor.untyped_storage().resize_(12)
    factor.data.fill_(1)
    return gradient(loss, weight)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x.clone())
        ctx.mark_dirty(x)
        ctx.factor = torch.tensor(2.0)
        return x.mul_(x)

    @staticmethod
    def backward(ctx, grad):
        return ctx.factor * ctx.saved_tensors[0] * grad


def custom_function_twice():
    weight = leaf()
    (first,) = torch.autograd.grad(Square.apply(weight * 1).sin().sum(), weight, create_graph=True)
    return gradient(first, weight)


def checkpoints_and_hooks():
    weight = leaf()
    result = checkpoint(torch.sin, checkpoint(torch.exp, weight, use_reentrant=False), use_reentrant=True)
    with torch.autograd.graph.save_on_cpu():
        result = result.cos()
    return gradient(result, weight)


def checkpoint_with_a_changed_closure():
    weight, shift = leaf(), torch.ones(3)
    loss = sum(checkpoint(lambda x: (x + shift).sin(), weight, use_reentrant=each) for each in (False, True))
    shift += 1
    return gradient(loss, weight)


def in_a_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(leaf().exp()))
    thread.start()
    thread.join()
    with ThreadPoolExecutor(1) as pool:
        return results[0].tolist(), pool.submit(uncounted_write).result()


def transformed():
    return torch.func.grad(lambda x: x.clone().mul_(2).sin().sum())(torch.ones(2)).tolist()


def silent_bugs():
    table = torch.zeros(4, 2)
    table[[1, 2]].fill_(1)
    table.clamp(0, 1)
    table[torch.tensor([0, 0])] += 1
    repr(torch.empty(2).sum())
    return table.tolist(), torch.FloatTensor((2, 3)).tolist(), torch.autograd.Variable(table).shape


def warning():
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.tensor(torch.ones(1))
    return [type(each.message).__name__ for each in caught]


def refused_write():
    leaf().add_(1)


def refused_copy():
    copy.deepcopy([leaf().exp()])


def second_backward():
    loss = leaf().exp().sum()
    loss.backward()
    (loss * 2).backward()


PROTECTABLE = [
    training,
    counted_write,
    uncounted_write,
    write_by_numpy,
    writes_past_the_dispatcher,
    freed_storage,
    custom_function_twice,
]
ALL = [
    *PROTECTABLE,
    *(checkpoints_and_hooks, checkpoint_with_a_changed_closure, transformed, silent_bugs, warning),
    *(in_a_thread, refused_write, refused_copy, second_backward),
]

SUITE = """\
import unittest, pytest, torch

def test_clean():
    torch.ones(2, requires_grad=True).exp().sum().backward()

def test_with_a_finding():
    torch.zeros(3)[[0, 1]].fill_(1)

def test_with_an_expected_error():
    with pytest.raises(RuntimeError, match="leaf"):
        torch.ones(1, requires_grad=True).add_(1)

@pytest.mark.torchsan(ignore="lost-write")
def test_with_its_own_error():
    torch.index_select(torch.ones(3), 0, [0])

def test_last():
    pass
"""

CELLS = [
    "import torch",
    "for _ in range(2): torch.zeros(3)[[0, 1]].fill_(1)",
    "torch.index_select(torch.ones(3), 0, [0]).shape",
    "1 + 1",
]
