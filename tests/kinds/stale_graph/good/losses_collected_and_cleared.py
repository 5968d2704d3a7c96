import torch
from torch import nn

net, losses = nn.Linear(2, 1), []
for _ in range(3):
    losses.append(net(torch.ones(2)).square())
    torch.stack(losses).sum().backward()
    del losses[:]
