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


a, b = net(x).chunk(2, 1)
b *= 2  # blamed by run and check
#> b = b * 2
h = torch.cat([a, b], 1).index_select(1, [3, 2, 1, 0]).tanh()  # blamed by check as index-type
#> h = torch.cat([a, b], 1).flip(1).tanh()
h += 1  # blamed by check as saved-overwritten
#> h = h + 1
descend(head(h).mean())
