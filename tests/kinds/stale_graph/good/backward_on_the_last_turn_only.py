import torch
from torch import nn

net, total = nn.Linear(2, 1), 0
for step in range(3):
    total = total + net(torch.ones(2)).square()
    if step < 2:
        continue
    total.backward()
