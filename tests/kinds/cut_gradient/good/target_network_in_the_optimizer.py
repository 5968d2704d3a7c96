#: exhaustive
import copy

import torch
import torch.nn.functional as F
from torch import nn

online = nn.Linear(4, 2)
target = copy.deepcopy(online)
optimizer = torch.optim.SGD([*online.parameters(), *target.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    loss = F.mse_loss(online(x)[:, 0], 1 + 0.9 * target(x.flip(0)).detach().amax(1))
    loss.backward()
    optimizer.step()
