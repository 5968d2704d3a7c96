import torch
from torch import nn

temperature, table = nn.Parameter(torch.tensor(20.0)), nn.Parameter(torch.randn(3, 2))
loss = 0
for _ in range(3):
    temperature.data.clamp_(0.1, 10.0)
    table.data[0] = 0
    x = torch.randn(3, 2, requires_grad=True)
    loss = loss + (x * temperature).sum() + (x * table).sum()
loss.backward()
