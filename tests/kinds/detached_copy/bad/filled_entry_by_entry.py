import torch
from torch import nn

scale, layer = nn.Parameter(torch.ones(2)), nn.Linear(2, 2)
optimizer = torch.optim.SGD([scale, *layer.parameters()], lr=0.1)
for x in torch.randn(3, 2):
    values = scale.exp()
    for at in range(2):
        layer.weight.data[at, at] = values[at]  # blamed by run
    optimizer.zero_grad()
    layer(x).sum().backward()
    optimizer.step()
