#: exhaustive
import torch
from torch import nn

cell = nn.RNNCell(3, 2)
for _ in range(2):
    state, loss = None, 0
    for x in torch.randn(10, 1, 3):
        state = cell(x, state)
        loss += state.square().sum()
    loss.backward()
