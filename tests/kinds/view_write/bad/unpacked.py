import torch
from torch import nn

first, second = nn.Linear(2, 2)(torch.ones(2, 2))
first[0] = 0  # blamed
