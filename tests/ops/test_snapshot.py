import collections
import dataclasses
import threading

import pytest
import torch
from torch import nn
from torch.autograd import gradcheck, gradgradcheck

from torchsan import snapshot

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    value: torch.Tensor


def test_containers_of_tensors_with_a_graph(device):
    hidden = torch.ones(2, 3, device=device, requires_grad=True).exp().T
    original = {"pair": Pair([hidden], Record(hidden)), "queue": collections.deque([hidden.max(0)])}
    original["cycle"] = original
    twin, expected = snapshot(original), hidden.detach().clone()
    hidden.zero_()
    assert twin["cycle"] is twin
    assert twin["pair"].first[0] is twin["pair"].second.value
    assert not twin["pair"].first[0].requires_grad
    torch.testing.assert_close(twin["pair"].first[0], expected)
    torch.testing.assert_close(twin["queue"][0].values, expected[0])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("keep_graph", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.utils.weight_norm(nn.Linear(2, 2)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)),
        lambda: nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)),
        lambda: nn.GRUCell(2, 2),
    ],
)
def test_modules(make, keep_graph):
    model, x = make(), torch.randn(3, 2)
    model.cached = model(x)
    twin = snapshot(model, keep_graph=keep_graph)
    torch.testing.assert_close(twin(x), model.cached)
    twin(x).square().sum().backward()
    assert all((parameter.grad is not None) == keep_graph for parameter in model.parameters())
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
    torch.testing.assert_close(twin(x), twin.cached)


def test_ties_survive_in_modules_state_dicts_and_views():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    model[2].weight = nn.Parameter(model[0].weight.detach().T)
    twin, state = snapshot(model), snapshot(model.state_dict())
    assert twin[1].weight is twin[0].weight
    assert isinstance(twin[2].weight, nn.Parameter)
    twin[0].weight.detach()[0, 1] = state["0.weight"][0, 1] = 7
    assert twin[2].weight[1, 0] == state["1.weight"][0, 1] == state["2.weight"][1, 0] == 7
    assert model[0].weight[0, 1] != 7
    assert state._metadata == model.state_dict()._metadata


def test_a_model_and_its_optimizer_train_on_alike():
    def step(model, optimizer):
        model(torch.ones(2)).square().sum().backward()  # onto the gradient so far, which the copy must have too
        optimizer.step()

    model = nn.Linear(2, 2)
    pair = model, torch.optim.Adam(model.parameters(), lr=0.1)
    step(*pair)
    twin = snapshot(pair)
    step(*twin)
    assert not torch.equal(twin[0].weight, model.weight)
    step(*pair)
    assert torch.equal(twin[0].weight, model.weight)


def test_keep_graph_is_differentiable_even_under_no_grad():
    def function(x):
        inputs = [x, x.sin()]
        with torch.no_grad():
            first, second = snapshot(inputs, keep_graph=True)
        return first * second

    x = torch.randn(3, dtype=torch.float64, requires_grad=True)
    assert gradcheck(function, x)
    assert gradgradcheck(function, x)


def test_copies_no_more_memory_than_it_must():
    assert snapshot(torch.zeros(1000)[:2]).untyped_storage().nbytes() == 8
    assert snapshot(torch.zeros(2).expand(1000, 2)).untyped_storage().nbytes() == 8


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.empty(0, 3),
        lambda: torch.eye(2).to_sparse().requires_grad_() * 2,
        lambda: torch.tensor([1j]).conj(),
        lambda: torch.ones(2, requires_grad=True).as_subclass(Tagged) * 2,
        lambda: torch.ones(2, device="meta"),
        lambda: nn.Parameter(torch.ones(2, dtype=torch.bfloat16), requires_grad=False),
    ],
)
def test_unusual_tensors(make):
    tensor = make()
    tensor.label = ["kept"]
    twin = snapshot(tensor)
    assert type(twin) is type(tensor)
    assert twin.label == tensor.label
    assert twin.label is not tensor.label
    torch.testing.assert_close(twin, tensor)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no torch.jit.script")
def test_a_scripted_module_is_cut_loose():
    model = torch.jit.script(nn.Linear(2, 2))
    twin = snapshot(model)
    twin(torch.ones(2)).sum().backward()
    assert model.weight.grad is None
    assert twin.weight.grad is not None


def test_lazy_modules():
    assert snapshot(nn.LazyLinear(2))(torch.ones(3)).shape == (2,)


def test_under_vmap_and_grad():
    x = torch.randn(2, 3)
    torch.testing.assert_close(torch.vmap(torch.func.grad(lambda x: snapshot(x, True).square().sum()))(x), 2 * x)
    torch.testing.assert_close(torch.vmap(snapshot)(x), x)


def test_says_what_to_do_with_what_cannot_be_copied():
    with pytest.raises(TypeError, match="snapshot: obj, a list"):
        snapshot([threading.Lock()])


def test_keep_graph_keeps_it_in_inference_mode():
    x = torch.ones(2, requires_grad=True)
    with torch.inference_mode():
        twin = snapshot(x, keep_graph=True)
    assert torch.autograd.grad(twin.square().sum(), x)[0].tolist() == [2, 2]
