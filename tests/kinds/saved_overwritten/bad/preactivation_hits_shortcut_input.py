import torch
from torch import nn
from torch.nn import functional as F


class DownUnit(nn.Module):
    def __init__(self, c_in, c_out):
        super().__init__()
        self.shortcut = nn.Conv2d(c_in, c_out, 1, stride=2)
        self.pre = nn.ReLU(inplace=True)
        self.first = nn.Conv2d(c_in, c_out, 3, padding=1)
        self.mid = nn.ReLU(inplace=True)
        self.second = nn.Conv2d(c_out, c_out, 3, stride=2, padding=1)

    def forward(self, x):
        side = self.shortcut(x)
        h = self.pre(x)  # blamed by run and check
        #> h = x.relu()
        h = self.mid(self.first(h))
        h = self.second(h)
        h += side
        return h


stem, unit = nn.Conv2d(3, 4, 3, padding=1), DownUnit(4, 5)
images, labels = torch.randn(3, 3, 8, 8), torch.tensor([0, 4, 2])
logits = unit(stem(images)).mean((2, 3))
F.cross_entropy(logits, labels).backward()
print([p.grad.norm().item() for p in [stem.weight, *unit.parameters()]])
