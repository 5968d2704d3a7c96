import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.ReLU(inplace=True))
for module in net.modules():
    module.inplace = False
net(torch.randn(2, 3)).sum().backward()
