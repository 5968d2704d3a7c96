import torch
from torch import nn

kernel_size = (3, 3)
weight = nn.Parameter(torch.FloatTensor((4, 1, *kernel_size)))  # hinted by run
#> weight = nn.Parameter(torch.empty((4, 1, *kernel_size)))
#: fix leaves it
