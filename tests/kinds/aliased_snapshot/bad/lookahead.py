import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
slow = [p.data for p in model.parameters()]  # blamed by run and check
#> slow = [p.data.clone() for p in model.parameters()]
for _ in range(3):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    for q, p in zip(slow, model.parameters(), strict=False):
        q.add_(p.data - q, alpha=0.5)
