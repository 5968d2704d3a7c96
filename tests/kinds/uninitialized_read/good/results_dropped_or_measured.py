import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def forward(self, x):
        self.hidden = self.layer(x)
        return self.hidden.relu()


def infer(net, x):
    net.eval()
    return net(x)


def width_of(layers):
    x = torch.empty(1, 3)
    for layer in layers:
        x = layer(x)
    return x.size(1)


net, x = Net(), torch.empty(2, 3)
net(x)
_ = net(x)
infer(net, x).sum()
print(infer(net, x).shape, width_of([nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 5)]))
