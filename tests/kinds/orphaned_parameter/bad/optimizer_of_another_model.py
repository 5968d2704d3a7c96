#: exhaustive
import torch
from torch import nn

first = nn.Linear(4, 2)
model = nn.Linear(4, 2)  # blamed by run
optimizer = torch.optim.SGD(first.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
