import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.LeakyReLU(0.2, inplace=True), nn.Linear(4, 4))
        #> self.body = nn.Sequential(nn.LeakyReLU(0.2, inplace=False), nn.Linear(4, 4))

    def forward(self, x):
        return x + self.body(x)  # blamed by run and check


net = nn.Sequential(nn.Linear(4, 4), Block())
net(torch.randn(5, 4)).square().sum().backward()
