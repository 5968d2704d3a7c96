import torch
from torch import nn

x, y = nn.Linear(2, 2)(torch.ones(3, 2)).unbind(-1)
x += 1  # blamed by run and check
#> x = x + 1
#: fix leaves it
