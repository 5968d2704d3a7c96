import torch
from torch import nn

act, x = nn.ReLU(), torch.randn(4, 3)
act(x)  # blamed by run and check
#> x = act(x)
print(x.sum())
