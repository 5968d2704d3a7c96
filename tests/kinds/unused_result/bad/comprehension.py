import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.randn(4, 3)).sum().backward()
[p.grad.clamp(-0.1, 0.1) for p in model.parameters()]  # blamed by run
#> [p.grad.clamp_(-0.1, 0.1) for p in model.parameters()]
optimizer.step()
