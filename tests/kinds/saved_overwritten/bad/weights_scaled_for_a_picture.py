import torch
from torch import nn

layer = nn.Linear(3, 2)
loss = layer(torch.randn(4, 3, requires_grad=True)).sum()
picture = layer.weight.detach()
picture /= picture.abs().max()  # blamed by run and check
#> picture = picture / picture.abs().max()
print(picture)
loss.backward()
