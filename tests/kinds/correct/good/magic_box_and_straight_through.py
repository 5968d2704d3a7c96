import torch
from torch import nn

weight = nn.Parameter(torch.randn(3))
optimizer = torch.optim.SGD([weight], lr=0.1)
for _ in range(4):
    stopped = weight.detach()
    optimizer.zero_grad()
    (torch.exp(weight - stopped) * weight.sign() + weight - weight.data).sum().backward()
    optimizer.step()
