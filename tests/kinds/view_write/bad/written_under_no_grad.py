import torch
from torch import nn

left, right = nn.Linear(2, 4)(torch.ones(3, 2)).chunk(2, 1)
with torch.no_grad():
    left.clamp_(-1, 1)  # blamed
right.sum()
