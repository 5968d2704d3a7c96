import torch
from torch import nn

model, batches = nn.Linear(2, 1), [torch.rand(3, 2), torch.rand(3, 2)]
for _ in range(2):
    for x in batches:
        x /= 255  # hinted by run
        print(model(x).sum().item())
