import torch
from torch import nn

weight = nn.Parameter(torch.Tensor((2, 3)))  # blamed
weight.data = torch.randn(2, 3)
