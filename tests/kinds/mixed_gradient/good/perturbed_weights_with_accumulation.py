#: exhaustive
import torch
from torch import nn

model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for number, x in enumerate(torch.randn(8, 5, 4), 1):
    model(x).square().mean().backward()
    original = model.weight.detach().clone()
    model.weight.data.add_(0.1 * model.weight.grad / model.weight.grad.norm())
    model(x).square().mean().backward()
    model.weight.data.copy_(original)
    if number % 4 == 0:
        optimizer.step()
        optimizer.zero_grad()
