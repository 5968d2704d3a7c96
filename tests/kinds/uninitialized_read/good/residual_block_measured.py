import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.relu = nn.Linear(3, 3), nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.relu(self.layer(x))
        out += x
        return torch.cat([out, x], 1)


with torch.no_grad():
    print(Block()(torch.empty(1, 3)).shape)
