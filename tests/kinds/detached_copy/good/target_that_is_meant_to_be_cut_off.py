import torch
import torch.nn.functional as F
from torch import nn

online, target = nn.Linear(2, 1), nn.Linear(2, 1)
for _ in range(3):
    goal = torch.tensor([target(torch.ones(2))])
    F.mse_loss(online(torch.ones(2)), goal).backward()
    F.l1_loss(online(torch.ones(2)), goal + 1).backward()
    (online(torch.ones(2)) - goal).sum().backward()
