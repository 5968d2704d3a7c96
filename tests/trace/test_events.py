"""A foreach call is split into calls that do the same."""

import pytest
import torch

from torchsan.trace.events import Call
from torchsan.trace.sites import here


@pytest.mark.parametrize(
    ("name", "more", "kwargs"),
    [
        ("mul", [0.5], {}),
        ("mul", [[2.0, 3.0]], {}),
        ("add", [[torch.ones(2), torch.ones(3)]], {"alpha": 2}),
        ("lerp", [[torch.ones(2), torch.ones(3)]], {"weight": 0.5}),
    ],
)
def test_the_parts_of_a_foreach_call_give_its_results(name, more, kwargs):
    call = Call(f"_foreach_{name}", ([torch.rand(2), torch.rand(3)], *more), kwargs, here())
    call.result = getattr(torch, call.name)(*call.args, **kwargs)
    parts = list(call.per_tensor())
    assert len(parts) == 2
    for part in parts:
        torch.testing.assert_close(getattr(torch, part.name)(*part.args, **part.kwargs), part.result)
