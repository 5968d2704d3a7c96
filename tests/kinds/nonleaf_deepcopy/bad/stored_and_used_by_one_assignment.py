import copy

import torch
from torch import nn


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, x):
        self.seen = hidden = self.layer(x)
        #> hidden = self.layer(x)
        #+ self.seen = hidden.detach()
        return hidden + x


model = Probe()
model(torch.ones(2, requires_grad=True)).sum().backward()
best = copy.deepcopy(model)  # blamed by run and check
#: fix leaves it
