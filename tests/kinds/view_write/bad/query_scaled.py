import torch
from torch import nn

q, k, v = nn.Linear(2, 6)(torch.ones(3, 2)).split(2, dim=1)
q *= 0.5  # blamed by run and check
#> q = q * 0.5
