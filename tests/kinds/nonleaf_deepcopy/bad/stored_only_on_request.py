import copy

import torch
from torch import nn


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, x, keeps):
        hidden = self.layer(x)
        self.seen = hidden if keeps else None
        #> self.seen = hidden.detach() if keeps else None
        return hidden


model = Probe()
model(torch.ones(2), False)
model(torch.ones(2), True)
best = copy.deepcopy(model)  # blamed by run and check
