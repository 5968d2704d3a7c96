"""What syntax/ must be told about tensors, taken from the PyTorch that is running."""

import torch
from torch import Tensor

TENSOR_METHODS = frozenset(dir(Tensor))
TWINS = TENSOR_METHODS - {"bernoulli", "detach", "requires_grad", "resize", "resize_as"}
"""Those that do out of place what their namesakes with an underscore do."""
IN_PLACE_FUNCTIONS = frozenset(
    f"{module.__name__}.{name}" for module in (torch, torch.nn.functional) for name in dir(module) if name[-1] == "_"
)
