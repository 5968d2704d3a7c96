import torch
from torch import nn

batch = torch.empty(2, 4, 3)  # blamed by run
#> batch = torch.zeros(2, 4, 3)
batch[0], batch[1, :2] = 1.0, 1.0
nn.Linear(3, 1)(batch).sum().backward()
#: fix leaves it
