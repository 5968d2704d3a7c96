import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]
x = torch.randn(6, 4)


def descend(loss):
    for each in weights:
        each.grad = None
    loss.backward()  # blamed by run
    with torch.no_grad():
        for each in weights:
            each -= 0 if each.grad is None else 0.1 * each.grad


block = nn.Sequential(net, nn.Tanh(), nn.ReLU(inplace=True), head)
#> block = nn.Sequential(net, nn.Tanh(), nn.ReLU(), head)
descend(checkpoint(block, x.requires_grad_(), use_reentrant=True).mean())
