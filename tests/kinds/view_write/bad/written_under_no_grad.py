import torch
from torch import nn

left, right = nn.Linear(2, 4)(torch.ones(3, 2)).chunk(2, 1)
#+ left, right = left.clone(), right.clone()
with torch.no_grad():
    left.clamp_(-1, 1)  # blamed by run
right.sum()
