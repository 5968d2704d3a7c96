import torch
from torch import nn

weight = nn.Parameter(torch.empty(3, 3))  # blamed
nn.init.xavier_uniform_(weight.clone())
torch.ones(3) @ weight
