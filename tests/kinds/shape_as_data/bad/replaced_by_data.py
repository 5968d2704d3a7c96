import torch
from torch import nn

weight = nn.Parameter(torch.Tensor((2, 3)))  # blamed by run
#> weight = nn.Parameter(torch.empty((2, 3)))
weight.data = torch.randn(2, 3)
#: does no harm here: the tensor is replaced before it is used
