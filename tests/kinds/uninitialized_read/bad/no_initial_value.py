import torch
from torch import nn

x = torch.randn(6, 4)
scale = nn.Parameter(torch.empty(4))  # blamed by run and check
print((x * scale).isnan().sum() * 0)
