import torch
from torch import nn

net = nn.Linear(4, 4)
x = torch.randn(6, 4)
mean = torch.zeros(4)
for _ in range(3):
    h = net(x).tanh()
    mean = 0.5 * mean + 0.5 * h.mean(0)  # blamed by run and check
    (h - mean).square().mean().backward()
