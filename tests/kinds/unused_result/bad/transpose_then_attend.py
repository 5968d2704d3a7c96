import torch
from torch import nn

x = torch.randn(2, 2, 3)
x.transpose(0, 1)  # blamed by run and check
#> x = x.transpose(0, 1)
print(nn.GRU(3, 2)(x)[0])
