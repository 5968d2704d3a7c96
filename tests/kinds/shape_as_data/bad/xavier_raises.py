import torch
from torch import nn

rows, columns = 4, 3
weight = torch.Tensor((rows, columns))  # blamed by run and check
#> weight = torch.empty((rows, columns))
nn.init.xavier_uniform_(weight)
