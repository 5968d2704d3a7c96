import copy

import torch
from torch import nn

class Probe(nn.Linear):
    def forward(self, x):
        out = super().forward(x)
        self.last = out.detach()
        return out


probe = Probe(2, 2)
probe(torch.ones(2)).sum().backward()
print(copy.deepcopy(probe).last)
