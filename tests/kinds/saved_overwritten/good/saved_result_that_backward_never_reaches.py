import torch
from torch import nn

y = nn.Linear(2, 2)(torch.randn(2))
shown = y.sigmoid()
shown *= 255
y.sum().backward()
