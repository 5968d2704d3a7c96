import torch
from torch import nn

model, loss = nn.Linear(2, 1), 0
for x in torch.randn(2, 2):
    loss += model(x).square().sum()  # blamed by run and check
    loss.backward()
