import torch
from torch import nn

layer = nn.Linear(3, 4)
gates = layer(torch.randn(2, 3)).sigmoid()
forget = gates[:, :2]
forget *= 0.5  # blamed by run and check
(forget.sum() + gates.square().sum()).backward()
#: raises: modified by an inplace operation
