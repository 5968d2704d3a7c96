import torch
from torch import nn

layer = nn.Linear(3, 12)
per_anchor = layer.bias.view(2, -1)
with torch.no_grad():
    per_anchor[:, 4] -= 3
layer(torch.ones(3)).sum().backward()
print(layer.bias)
