import torch
from torch import nn

x = nn.Linear(2, 3)(torch.ones(4, 2))
x /= x.norm(dim=1, keepdim=True)  # blamed by run and check
#> x = x / x.norm(dim=1, keepdim=True)
x.sum().backward()
