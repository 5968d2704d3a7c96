#: exhaustive
from collections import deque

import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
replay = deque(maxlen=10_000)
for _ in range(10):
    state = torch.randn(3)
    replay.append((state, model(state).tanh(), 1.0))  # blamed by run
    #> replay.append((state, model(state).tanh().detach(), 1.0))
    loss = model(torch.stack([each[0] for each in replay])).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(replay[0][1].requires_grad)
