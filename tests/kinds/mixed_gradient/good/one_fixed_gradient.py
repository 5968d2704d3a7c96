#: exhaustive
import torch
from torch import nn

model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(4)).sum().backward()
for _ in range(8):
    optimizer.step()
for x in torch.randn(4, 5, 4):
    model.weight.grad, model.bias.grad = torch.autograd.grad(model(x).sum(), list(model.parameters()))
    optimizer.step()
