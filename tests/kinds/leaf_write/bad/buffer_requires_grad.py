import torch
from torch import nn

out = torch.zeros(2, 1, requires_grad=True)
#> out = torch.zeros(2, 1)
out[0] = nn.Linear(2, 1)(torch.ones(2))  # blamed by run and check
