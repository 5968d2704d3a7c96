import torch
from torch import nn

net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU(True), nn.Linear(2, 2), nn.Dropout(0.1, True))
y = net(torch.randn(4, 2))
y += 1
y = y.exp() * 2
y.mul_(3)
y.sum().backward()
