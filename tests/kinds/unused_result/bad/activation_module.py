import torch
from torch import nn

act, x = nn.ReLU(), torch.randn(4, 3)
act(x)  # blamed
print(x.sum())
