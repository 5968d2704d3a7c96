#: exhaustive
import torch
from torch import nn

cell, state = nn.RNNCell(3, 2), None
for x in torch.randn(12, 1, 3):
    state = cell(x, state)  # hinted by run
print(state)
