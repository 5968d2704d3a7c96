import torch
from torch import nn

x = nn.Linear(2, 3)(torch.ones(4, 2))
x /= x.norm(dim=1, keepdim=True)  # blamed
x.sum().backward()
