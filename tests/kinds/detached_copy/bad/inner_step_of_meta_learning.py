import torch
from torch import nn

model, rate = nn.Linear(2, 1), nn.Parameter(torch.tensor(0.1))
optimizer = torch.optim.SGD([rate], lr=0.1)
for x in torch.randn(3, 2):
    slopes = torch.autograd.grad(model(x).square().sum(), list(model.parameters()), create_graph=True)
    for p, slope in zip(model.parameters(), slopes, strict=False):
        p.data = p - rate * slope  # blamed by run
    model(x).square().sum().backward()
    optimizer.step()
