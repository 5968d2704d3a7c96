import torch
from torch import nn

kept = {}


def keep(module, arguments, output):
    output.retain_grad()
    kept["map"] = output  # blamed by run


model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 1))
model[0].register_forward_hook(keep)
model(torch.randn(5, 4)).sum().backward()
print((kept["map"] * kept["map"].grad).sum())
