import torch
from torch import nn

whole = nn.Linear(2, 4)(torch.ones(3, 2))
left, right = whole.chunk(2, 1)
#> left, right = whole[:, :2], whole[:, 2:]
whole *= 2  # blamed by run
(left * right).sum().backward()
