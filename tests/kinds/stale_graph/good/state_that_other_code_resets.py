import torch
from torch import nn

class Neuron(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.level = nn.Linear(2, 2), 0.0
    def forward(self, x):
        self.level = self.fc(x) + self.level
        return self.level
net, h = Neuron(), torch.zeros(2)
reset, cut = eval("lambda net: setattr(net, 'level', 0.0)"), eval("torch.Tensor.detach_")
for _ in range(3):
    h = net(h).tanh()
    h.sum().backward()
    reset(net)
    cut(h)
