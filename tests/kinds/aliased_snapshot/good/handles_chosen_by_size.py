import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
handles, smallest = [], 1
for p in model.parameters():
    if p.numel() > smallest:
        handles.append(p.detach())
for _ in range(3):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    print([each.norm() for each in handles])
