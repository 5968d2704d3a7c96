"""The short lists of operators that kinds keep for themselves, held against PyTorch."""

import pytest
import torch
from torch.nn import functional as F

from torchsan.kinds.index_type.cures import OTHER_POSITIONS
from torchsan.kinds.overlapping_write.cures import EXPANDING
from torchsan.kinds.overlapping_write.static import ALLOWED_WHEN_EXPANDED


@pytest.mark.parametrize("name", sorted(EXPANDING))
def test_what_expands(name):
    size = torch.ones(2, 3) if name.endswith("_as") else (2, 3)
    assert getattr(torch.ones(3), name)(size).stride() == (0, 1)


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
@pytest.mark.parametrize("name", ALLOWED_WHEN_EXPANDED)
def test_what_may_write_to_an_expanded_tensor(name):
    arguments = {"fill": [0], "masked_fill": [torch.tensor(True), 0], "index_fill": [0, torch.tensor([0]), 0]}
    assert not getattr(torch.ones(3).expand(2, 3), f"{name}_")(*arguments.get(name, [])).any()


@pytest.mark.parametrize(("name", "position"), OTHER_POSITIONS.items())
def test_where_the_index_stands(name, position):
    index = torch.tensor([0])
    arguments = {
        "cross_entropy": [torch.ones(1, 2), index],
        "index_put": [torch.ones(2), (index,), torch.ones(1)],
        "one_hot": [index],
    }[name]
    function = getattr(F, name, None) or getattr(torch, name)
    function(*arguments)
    arguments[position] = [0]
    with pytest.raises(TypeError):
        function(*arguments)
