import torch
from torch import nn

gate, value = nn.Linear(2, 4)(torch.ones(3, 2)).chunk(2, 1)
nn.SiLU(inplace=True)(gate)  # blamed by run and check
#> gate = nn.SiLU()(gate)
