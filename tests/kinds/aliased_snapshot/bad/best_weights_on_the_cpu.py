import torch
#+ import copy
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


best = {name: value.cpu() for name, value in net.state_dict().items()}  # blamed by run and check
#> best = copy.deepcopy(net.state_dict())
descend(net(x).square().mean())
net.load_state_dict(best)
#: differs on a device: .cpu() copies
