import torch
from torch import nn

layer = nn.Linear(2, 2)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
original = layer.weight.data
for x in torch.randn(4, 2):
    layer.weight.data = original.sign()
    optimizer.zero_grad()
    layer(x).sum().backward()
    layer.weight.data = original
    optimizer.step()
