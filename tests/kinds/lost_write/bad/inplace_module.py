import torch
from torch import nn

act, x = nn.ReLU(inplace=True), torch.randn(3, 4)
act(x[:, [0, 1]])  # blamed by run and check
#> x[:, [0, 1]] = act(x[:, [0, 1]])
print(x)
