#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    scores = head(encoder(x))
    errors, surrogate = (scores < 0).float().mean(), (-scores).sigmoid().mean()
    loss = surrogate + (errors - surrogate).detach()
    loss.backward()
    optimizer.step()
