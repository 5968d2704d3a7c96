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
a, b = h.split([1, 3], dim=1)
#> a, b = h[:, :1], h[:, 1:]
b.mul_(2)  # blamed by run and check
descend(head(h).mean())
print(h)
