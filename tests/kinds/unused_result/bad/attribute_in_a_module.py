import torch
from torch import nn


class Queue(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(2))

    def forward(self, x):
        self.mean.lerp(x.mean(0), 0.1)  # blamed by run and check
        #> self.mean.lerp_(x.mean(0), 0.1)
        return x - self.mean


print(Queue()(torch.ones(3, 2)))
