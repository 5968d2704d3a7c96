import torch
from torch import nn


class Smoother(nn.Module):
    previous = 0.0

    def forward(self, x):
        self.previous = 0.5 * x + self.previous
        return self.previous


smoother = Smoother()
smoother(torch.empty(3))  # blamed by run
smooth = smoother(torch.ones(3)).mean() + 1
