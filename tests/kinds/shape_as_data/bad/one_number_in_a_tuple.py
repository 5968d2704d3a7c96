import torch
from torch import nn

hidden = 5
bias = nn.Parameter(torch.Tensor((hidden,)))  # blamed
nn.init.constant_(bias, 0.0)
