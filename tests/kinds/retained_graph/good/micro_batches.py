import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(4):
    optimizer.zero_grad()
    total = 0
    for x in torch.randn(3, 4, 3):
        loss = model(x).square().mean()
        loss.backward()
        total += loss
    optimizer.step()
