#: exhaustive
import torch
from torch import nn

class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.every = nn.ModuleList()
        self.stages = [self.keep(nn.Linear(4, 4)), self.keep(nn.Linear(4, 4))]

    def keep(self, layer):
        self.every.append(layer)
        return layer

    def forward(self, x):
        for stage in self.stages:
            x = stage(x)
        return x


print(Stack()(torch.ones(4)).shape)
