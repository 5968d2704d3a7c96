import torch
from torch import nn


def silence(module, inputs, output):
    output[:, :2] = 0


net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
net[0].register_forward_hook(silence)
net(torch.randn(5, 4)).square().mean().backward()
print(net[0].weight.grad)
