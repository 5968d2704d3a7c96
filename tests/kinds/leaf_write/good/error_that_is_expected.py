import pytest
import torch

w = torch.ones(2, requires_grad=True)
with pytest.raises(RuntimeError):
    w += 1
try:
    w.zero_()
except RuntimeError:
    pass
