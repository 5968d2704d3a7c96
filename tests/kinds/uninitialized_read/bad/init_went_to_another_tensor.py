import torch
from torch import nn

weight = nn.Parameter(torch.empty(3, 3))  # blamed by run and check
nn.init.xavier_uniform_(weight.clone())
#> nn.init.xavier_uniform_(weight)
results = []
results.append(torch.ones(3) @ weight)
#: fix leaves it
