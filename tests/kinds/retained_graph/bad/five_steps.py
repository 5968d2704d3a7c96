#: exhaustive
import torch
from torch import nn

model = nn.Linear(3, 1)
total = 0
for _ in range(5):
    loss = model(torch.randn(4, 3)).square().mean()
    loss.backward()
    total += loss  # hinted by run
print(total.item())
