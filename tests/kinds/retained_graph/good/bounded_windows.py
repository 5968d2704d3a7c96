#: exhaustive
from collections import deque

import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
recent, popped, ring = deque(maxlen=50), [], [None] * 40
for step in range(20):
    loss = model(torch.randn(4, 3)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    recent.append(loss)
    popped.append(loss)
    if len(popped) > 30:
        popped.pop(0)
    ring[step % 40] = loss
