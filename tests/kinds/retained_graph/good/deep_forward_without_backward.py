#: exhaustive
import torch
from torch import nn


class Repeated(nn.Linear):
    def forward(self, x):
        states = []
        for _ in range(12):
            x = super().forward(x).tanh()
            states.append(x)
        return states


states = Repeated(3, 3)(torch.randn(3))
x = states[-1]
for layer in [nn.Linear(3, 3) for _ in range(12)]:
    x = layer(x)
