import torch
from torch import nn


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.Tensor(3))  # blamed by run and check
        #> self.register_buffer("mean", torch.zeros(3))

    def forward(self, x):
        self.mean.mul_(0.9).add_(x.mean(0), alpha=0.1)
        return x - self.mean


norm = Norm()
print(norm(torch.ones(2, 3)).shape[0])
#: fix leaves it
