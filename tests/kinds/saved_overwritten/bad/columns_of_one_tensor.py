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


h = net(x)
h[:, 0] = h[:, 1] * h[:, 2]
#> h[:, 0] = h[:, 1].clone() * h[:, 2].clone()
h[:, 3] = h[:, 3] ** 2  # blamed by run and check
#> h[:, 3] = h[:, 3].clone() ** 2
descend(head(h).mean())
