import torch
from torch import nn
from torch.nn import functional as F


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.Tensor(3, 3))
        self.bias = nn.Parameter(torch.Tensor(3))  # blamed by run and check
        nn.init.xavier_uniform_(self.weight)

    def forward(self, x):
        return F.linear(x, self.weight, self.bias)


results = []
results.append(Attention()(torch.randn(2, 3)))
