import torch
from torch import nn

total = torch.zeros(1, requires_grad=True)
total += nn.Linear(2, 1)(torch.ones(2))  # blamed by run and check
#> total = total + nn.Linear(2, 1)(torch.ones(2))
