#: exhaustive
import torch
from torch import nn

model = nn.Linear(3, 1)
activations = []
for _ in range(18):
    y = model(torch.randn(4, 3))
    y.retain_grad()
    activations.append(y)
    y.square().mean().backward()
print(activations[0].grad)
