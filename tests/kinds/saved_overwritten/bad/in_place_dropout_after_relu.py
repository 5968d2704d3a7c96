import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Dropout(0.5, True))
#> net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Dropout(0.5))
net(torch.randn(2, 3)).sum().backward()  # blamed by run and check
#: raises: modified by an inplace operation
