import torch
from torch import nn

model, other = nn.Linear(2, 2), nn.Linear(2, 1)
centre = torch.zeros(2)
for x in torch.randn(2, 2):
    out = model(x)
    centre = 0.9 * centre + 0.1 * out  # blamed by run and check
    (out - centre).square().sum().backward()
    other(x).sum().backward()
