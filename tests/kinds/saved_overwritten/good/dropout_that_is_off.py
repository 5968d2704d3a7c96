import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Dropout(0.5, True)).eval()
net(torch.randn(2, 3)).sum().backward()
