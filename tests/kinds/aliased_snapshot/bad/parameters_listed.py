import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
before = list(model.parameters())  # blamed by run
#> before = [p.detach().clone() for p in model.parameters()]
model(torch.ones(2)).sum().backward()
optimizer.step()
for old, new in zip(before, model.parameters(), strict=False):
    print((new - old).norm())
