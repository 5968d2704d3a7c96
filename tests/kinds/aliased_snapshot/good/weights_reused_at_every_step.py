import torch
from torch import nn

weight = nn.Parameter(torch.randn(2))
optimizer = torch.optim.SGD([weight], lr=0.1)
sizes = []
for length in range(1, 8):
    items = []
    for _ in range(length):
        items.append(weight)
    optimizer.zero_grad()
    torch.stack(items).sum().backward()
    optimizer.step()
