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


out = torch.zeros(6, 4, requires_grad=True)
#> out = torch.zeros(6, 4)
for at in range(6):
    out[at] = net(x[at])  # blamed by run and check
descend(out.square().mean())
