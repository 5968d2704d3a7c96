import torch
import torch.nn.functional as F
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


labels = torch.tensor([0, 1, 2, 0, 1, 2])
loss = F.cross_entropy(net(x), labels)
labels += 1  # blamed by run and check
#> labels = labels + 1
descend(loss + F.cross_entropy(net(x), labels))
