import torch
from torch import nn

norm = nn.BatchNorm1d(2)
kept = norm.running_mean.detach()  # blamed by run
#> kept = norm.running_mean.clone()
norm(torch.randn(4, 2))
norm.running_mean.copy_(kept)
