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


a, b, c, d = net(x).unbind(-1)
a += c / 2  # blamed by run and check
#> a = a + c / 2
b += d / 2  # blamed by check
#> b = b + d / 2
descend(torch.stack([a, b, c, d]).square().mean())
