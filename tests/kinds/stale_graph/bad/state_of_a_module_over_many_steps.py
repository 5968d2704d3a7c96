import torch
from torch import nn


class Leaky(nn.Linear):
    level = 0.0

    def forward(self, x):
        self.level = 0.5 * self.level + super().forward(x)  # blamed by run
        return self.level.tanh()


layer = Leaky(2, 2)
for sequence in torch.randn(2, 3, 2):
    sum(layer(x).sum() for x in sequence).backward()
    #+ layer.level = layer.level.detach()
#: fix leaves it
