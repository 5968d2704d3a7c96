import torch
import torch.nn.functional as F
from torch import nn

act, layer = nn.ReLU(inplace=True), nn.Linear(4, 4)
with torch.no_grad():
    x = act(layer(torch.randn(3, 4)))
    for _ in range(2):
        skip = x
        x = layer(x)
        act(x)
        x += skip
        x = act(x)
    x[:, :2] = F.leaky_relu(x[:, :2].sub_(1), inplace=True)
print(x.tolist())
