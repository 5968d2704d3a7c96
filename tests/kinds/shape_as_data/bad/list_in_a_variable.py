import torch
from torch import nn

layout = [3, 4]
weight = nn.Parameter(torch.Tensor(layout))  # blamed by run and check
#> weight = nn.Parameter(torch.empty(3, 4))
nn.init.normal_(weight)
