import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(3, 3), nn.ReLU(inplace=True)
    def forward(self, x):
        out = self.act(self.fc(x))
        out += x  # blamed by run and check
        #> out = out + x
        return out
Block()(torch.randn(2, 3)).sum().backward()
#: raises: modified by an inplace operation
