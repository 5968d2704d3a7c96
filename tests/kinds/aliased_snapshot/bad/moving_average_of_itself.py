import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
shadow = [p.detach() for p in model.parameters()]  # blamed by run
#> shadow = [p.detach().clone() for p in model.parameters()]
for _ in range(3):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    for average, p in zip(shadow, model.parameters(), strict=False):
        average.lerp_(p.detach(), 0.1)
