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


p = net(x).softmax(1)
p.scatter_(1, torch.zeros(6, 1).long(), 0.5)  # blamed by run and check
#> p = p.scatter(1, torch.zeros(6, 1).long(), 0.5)
descend(head(p).mean())
