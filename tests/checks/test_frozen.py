import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import torchsan

WRITES = {
    "another name": lambda x: x.__iadd__(1),
    "view": lambda x: x.t()[1].zero_(),
    "data": lambda x: x.data.mul_(2),
    "data =": lambda x: setattr(x, "data", x + 1),
    "mask": lambda x: x.__setitem__(x > 3, 0),
    "out": lambda x: torch.neg(x[0], out=x[1]),
    "foreach": lambda x: torch._foreach_add_([torch.ones_like(x), x], 1),
    "module": lambda x: nn.ReLU(inplace=True)(x),
    "shape": lambda x: x.unsqueeze_(0),
    "inference mode": torch.inference_mode()(lambda x: x.zero_()),
    "dlpack": lambda x: torch.from_dlpack(x[1:]).zero_(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_raises_before_the_data_changes(write, device):
    x = torch.arange(6.0, device=device).view(2, 3)
    with torchsan.frozen(x), pytest.raises(RuntimeError, match=r"argument 1 \(float32\[2, 3\]\).*test_frozen.py:\d+"):
        write(x)
    assert x.tolist() == [[0, 1, 2], [3, 4, 5]]
    write(x)


slices = st.builds(slice, st.integers(0, 4), st.integers(0, 6), st.integers(1, 3))
indices = st.tuples(slices | st.lists(st.integers(0, 4), min_size=1, max_size=3), slices)


@given(st.tuples(slices, slices), indices)
def test_it_raises_exactly_when_a_frozen_element_would_change(part, index):
    x, trial = torch.zeros(5, 6), torch.zeros(5, 6)
    trial[index] = 1
    try:
        with torchsan.frozen(x[part]):
            x[index] = 1
    except RuntimeError:
        assert trial[part].any()
        assert not x.any()
    else:
        assert not trial[part].any()


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_a_module_names_its_tensor(options):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    model(torch.randn(3, 2)).square().sum().backward()
    with torchsan.frozen(model):
        with pytest.raises(RuntimeError, match=r"`Sequential.0.weight`"):
            torch.optim.Adam(model.parameters(), **options).step()
        model.eval()(torch.randn(3, 2)).sum().backward()
        with pytest.raises(RuntimeError, match="running_mean"):
            nn.functional.batch_norm(torch.randn(3, 2), model[1].running_mean, model[1].running_var, training=True)


def test_numpy_arrays_taken_inside_are_read_only_until_the_end():
    x = torch.zeros(3)
    with torchsan.frozen(x):
        array = x.numpy()
        with pytest.raises(ValueError, match="read-only"):
            array += 1
    array += 1
    assert x.tolist() == [1, 1, 1]


def test_older_numpy_aliases():
    array = np.zeros(6, np.float32)
    x, other = torch.from_numpy(array[1:4]), torch.from_numpy(array[3:])
    with pytest.raises(RuntimeError, match="NumPy"), torchsan.frozen({"x": x}):
        other[1:] = 1
        with pytest.raises(RuntimeError, match="item 'x' of argument 1"):
            other[0] = 1
        array[2] = 1


def test_bad_input():
    with pytest.raises(TypeError, match="argument 2 is of type int"):
        torchsan.frozen(torch.ones(1), 3)


def test_moving_a_module_to_where_it_is_changes_nothing():
    model = nn.Linear(2, 2)
    with torchsan.frozen(model):
        assert model.to("cpu").float() is model


@pytest.mark.parametrize(
    "write", [lambda x: x.untyped_storage().resize_(0), lambda x: x.untyped_storage()[:8].fill_(0)]
)
def test_what_cannot_be_stopped_raises_at_the_end(write):
    x = torch.ones(4)
    with pytest.raises(RuntimeError, match="could not be stopped"), torchsan.frozen(x):
        write(x)


def test_a_write_from_inside_a_call_that_only_reads_is_stopped_under_watch_too():
    x = torch.ones(2)
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda saved: (x.add_(1), saved)[1], lambda saved: saved)
    with torchsan.watch(), pytest.raises(RuntimeError, match="would overwrite"), torchsan.frozen(x), hooks:
        torch.ones(2, requires_grad=True).norm()
    assert x.tolist() == [1, 1]
