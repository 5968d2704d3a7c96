#: exhaustive
import torch
from torch import nn

network = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
image = nn.Parameter(torch.zeros(4))
optimizer = torch.optim.Adam([image])
for _ in range(6):
    optimizer.zero_grad()
    network(image * 2).backward()
    optimizer.step()
