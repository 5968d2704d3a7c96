import torch
from torch import nn

layer = nn.Linear(3, 3)
down, up = nn.Parameter(torch.randn(1, 3)), nn.Parameter(torch.randn(3, 1))
optimizer = torch.optim.SGD([down, up], lr=0.1)
for x in torch.randn(3, 3):
    layer.weight.data += up @ down  # blamed by run
    layer(x).sum().backward()
    optimizer.step()
