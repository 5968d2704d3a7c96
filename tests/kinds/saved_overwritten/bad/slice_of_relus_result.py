import torch
from torch import nn

y = torch.relu(nn.Linear(3, 4)(torch.randn(2, 3)))
#> y = torch.relu(nn.Linear(3, 4)(torch.randn(2, 3))).clone()
y[:, 1:2] += 1  # blamed by run and check
y.sum().backward()
#: raises: modified by an inplace operation
