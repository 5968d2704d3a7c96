import torch
from torch import nn

net = nn.Linear(4, 4)
x = torch.randn(6, 4)
x.requires_grad_()
x /= 255  # blamed by run and check
net(x).sum().backward()
print(x.grad.abs())
