import torch
from torch import nn

x = torch.randn(2, 2, 3)
x.transpose(0, 1)  # blamed
print(nn.GRU(3, 2)(x)[0])
