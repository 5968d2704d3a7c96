import torch
from torch import nn

layer, blocks = nn.Linear(3, 2), nn.Sequential(nn.Linear(3, 2), nn.ReLU())
_ = layer(torch.empty(1, 3))
_ = blocks(torch.empty(1, 3))
_ = None
