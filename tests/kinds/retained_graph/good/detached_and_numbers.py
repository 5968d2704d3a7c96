#: exhaustive
import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
total, losses, first, best = 0, [], None, None
for _ in range(18):
    loss = model(torch.randn(4, 3)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss.detach()
    losses.append(loss.item())
    first = loss if first is None else first
    best = loss if best is None or loss < best else best
