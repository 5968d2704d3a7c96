import torch
from torch import nn

body = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten())
with torch.no_grad():
    width = body(torch.empty(1, 1, 5, 5)).shape[1]
    probe = torch.empty(1, 1, 6, 6)
    out = body(probe)
print(width, out.size(1), (torch.empty(3, 1) + torch.empty(2)).shape)
