import copy

import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]
x = torch.randn(6, 4)


def descend(loss):
    for each in weights:
        each.grad = None
    loss.backward()
    with torch.no_grad():
        for each in weights:
            each -= 0 if each.grad is None else 0.1 * each.grad


slow = copy.deepcopy(net)
descend(net(x).square().mean())
for ours, theirs in zip(slow.parameters(), net.parameters()):
    ours.mul_(0.9).add_(theirs, alpha=0.1)  # blamed by run
    #> ours.data.mul_(0.9).add_(theirs.data, alpha=0.1)
print(slow.weight)
