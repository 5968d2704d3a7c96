import torch
from torch import nn

first, second = nn.Linear(2, 2), nn.Linear(2, 2)
second.weight = first.weight
optimizer = torch.optim.SGD(first.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    closeness = sum((p - q).square().sum() for p, q in zip(first.parameters(), second.parameters(), strict=False))
    optimizer.zero_grad()
    (second(first(x)).sum() + closeness).backward()
    optimizer.step()
print(torch.equal(first.weight, second.weight))
second.load_state_dict(first.state_dict())
