import torch
from torch import nn


class Cell(nn.Module):
    def forward(self, x):
        state = torch.empty(3)  # blamed by run and check
        return torch.tanh(x + state)


out = Cell()(torch.ones(3))
assert out.shape == (3,)
