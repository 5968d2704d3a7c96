import torch
from torch import nn

layer = nn.Linear(2, 2)
torch._foreach_mul_(list(layer.parameters()), 0.9)  # blamed
