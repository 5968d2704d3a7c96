"""The calls that aliased-snapshot lists by name are PyTorch's."""

import torch

from torchsan.kinds.aliased_snapshot.alias_tracker import VIEWING
from torchsan.kinds.aliased_snapshot.runtime import BLENDING, EQUATING, JOINING, SUBTRACTING


def test_each_listed_call_exists():
    known = {*dir(torch), *dir(torch.Tensor), *dir(torch.nn.functional)}
    assert (VIEWING | BLENDING | EQUATING | JOINING | SUBTRACTING) - known == set()
