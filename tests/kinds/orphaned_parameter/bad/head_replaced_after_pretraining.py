#: exhaustive
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(10, 5, 4):
    model.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()

model[2] = nn.Linear(4, 2)  # blamed by run
for x in torch.randn(6, 5, 4):
    model.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
