import torch
from torch import nn


def ablate(module, inputs):
    (heads,) = inputs
    #> heads = inputs[0].clone()
    heads[..., 2:4] = 0  # blamed by run
    #+ return heads


net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
net[2].register_forward_pre_hook(ablate)
net(torch.randn(5, 4)).square().mean().backward()
print(net[0].weight.grad)
