import torch
from torch import nn

hidden = 5
bias = nn.Parameter(torch.Tensor((hidden,)))  # blamed by run and check
#> bias = nn.Parameter(torch.empty((hidden,)))
nn.init.constant_(bias, 0.0)
