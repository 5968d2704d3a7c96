#: exhaustive
import torch
from torch import nn

trunk, first, second = nn.Linear(4, 4), nn.Linear(4, 2), nn.Linear(4, 2)
optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (first, second, trunk)]
for x in torch.randn(6, 5, 4):
    first(trunk(x)).square().mean().backward()
    optimizers[0].step()
    (second(trunk(x)) - first(trunk(x)).detach()).square().mean().backward()
    optimizers[1].step()
    optimizers[2].step()
    for optimizer in optimizers:
        optimizer.zero_grad()
