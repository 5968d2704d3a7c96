#: exhaustive
import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for count in 10, 36:
    total, parts = 0, []
    for x in torch.randn(count, 3):
        loss = model(x).square()
        loss.backward()
        total += loss
        parts.append(loss)
    optimizer.step()
