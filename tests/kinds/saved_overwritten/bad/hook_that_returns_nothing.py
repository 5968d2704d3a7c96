import torch
from torch import nn


def silence(module, inputs, output):
    #+ output = output.clone()
    output[:, :2] = 0  # blamed by run
    #+ return output


net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
net[1].register_forward_hook(silence)
net(torch.randn(5, 4)).square().mean().backward()
print(net[0].weight.grad)
