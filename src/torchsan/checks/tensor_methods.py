"""What syntax/ must be told about tensors, taken from the PyTorch that is running."""

from torch import Tensor

TENSOR_METHODS = frozenset(dir(Tensor))
TWINS = TENSOR_METHODS - {"bernoulli", "detach", "requires_grad", "resize", "resize_as"}
"""Those that do out of place what their namesakes with an underscore do."""
