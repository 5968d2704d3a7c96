#: exhaustive
import torch
from torch import nn

model = nn.Linear(3, 1)
total = 0
for step in range(32):
    loss = model(torch.randn(4, 3)).square().mean()
    loss.backward()
    if step >= 10:
        total += loss  # blamed by run
        #> total += loss.detach()
print(total.requires_grad)
