import torch
from torch import nn

w = nn.Parameter(torch.empty(2, 2))  # blamed by run and check
results = []
results.append(torch.ones(2) @ w)
