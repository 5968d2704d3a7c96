import torch
from torch import nn

class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.raw = nn.Parameter(torch.ones(2))
    def forward(self, x):
        self.gain = nn.Parameter(self.raw.exp())  # blamed by check
        #> self.gain = self.raw.exp()
        return x * self.gain
layer = eval("Gain")()
layer(torch.ones(2)).sum().backward()
print(layer.raw.grad is None)
#: fix leaves it
