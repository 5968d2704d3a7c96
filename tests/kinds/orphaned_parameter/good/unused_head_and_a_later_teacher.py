#: exhaustive
import torch
from torch import nn

model, spare = nn.Linear(4, 4), nn.Linear(4, 4)
optimizer = torch.optim.SGD([*model.parameters(), *spare.parameters()], lr=0.1)
teacher = nn.Linear(4, 4)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    (model(x) - teacher(x)).square().mean().backward()
    optimizer.step()
