import torch
from torch import nn

token = nn.Parameter(torch.empty(1, 1, 3))  # blamed by run
x = torch.cat([token.expand(2, -1, -1), torch.randn(2, 4, 3)], 1)
results = []
results.append(nn.LayerNorm(3)(x))
