import torch
from torch import nn


class Projection(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(3, 2))  # blamed by run and check

    def forward(self, x):
        return x @ self.weight


assert Projection()(torch.ones(4, 3)).shape == (4, 2)
