import torch
from torch import nn


def steering(direction):
    def steer(module, inputs, kwargs, output):
        output += direction  # blamed by run
        #> output = output + direction
        return output

    return steer


net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
net[1].register_forward_hook(steering(torch.randn(6)), with_kwargs=True)
net(torch.randn(5, 4)).square().mean().backward()
print(net[0].weight.grad)
