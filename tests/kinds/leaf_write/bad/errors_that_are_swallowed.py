import pytest
import torch

w = torch.ones(2, requires_grad=True)
with pytest.raises(RuntimeError):
    w *= 2  # blamed by run
try:
    w.clamp_(0, 1)  # blamed by run
except RuntimeError:
    pass
