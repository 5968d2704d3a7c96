import torch
from torch import nn

a, b = torch.split(nn.Linear(2, 4)(torch.randn(2)), 2)
b *= 2  # blamed by run and check
#> b = b * 2
#: raises: inplace
