import torch
from torch import nn

net = nn.Linear(4, 4)
net.weight[[0, 2]].data.zero_()  # blamed by run and check
#> net.weight.data[[0, 2]] = 0
