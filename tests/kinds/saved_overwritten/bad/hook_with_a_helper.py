import torch
from torch import nn


def blank(features, units):
    features[:, units] = 0  # blamed by run


class Ablation:
    units = (1, 3)

    def __call__(self, module, inputs, output):
        if not module.training:
            return
        #+ output = output.clone()
        if self.units:
            blank(output, self.units)
            print(output.count_nonzero())
        #+ return output


net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
net[1].register_forward_hook(Ablation())
net(torch.randn(5, 4)).square().mean().backward()
print(net[0].weight.grad)
