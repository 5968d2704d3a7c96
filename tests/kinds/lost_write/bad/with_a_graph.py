import torch
from torch import nn

x = nn.Linear(2, 3)(torch.ones(4, 2))
x[torch.tensor([0, 2])][:, 1] = -1e4  # blamed by run and check
#> x[[0, 2], 1] = -1e4
x.softmax(1)[:, 0].sum().backward()
