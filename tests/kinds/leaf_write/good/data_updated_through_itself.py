import torch
from torch import nn

layer = nn.Linear(2, 2)
for x in torch.randn(4, 2):
    layer(x).sum().backward()
    for p in layer.parameters():
        p.data -= 0.1 * p.grad
        p.data = p.data.clamp_(-1, 1)
        p.data.copy_(p.data)
        p.data.mul_(0.9)
        p.grad.data = p.grad.data.mul_(0.5)
