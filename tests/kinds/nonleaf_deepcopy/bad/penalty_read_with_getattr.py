import copy

import torch
from torch import nn


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(2, 2)

    def forward(self, x):
        scores = self.gate(x)
        self.penalty = scores.square().sum()
        return scores


model = Router()
loss = model(torch.ones(2)).sum() + getattr(model, "penalty", 0)
loss.backward()
#+ model.penalty = model.penalty.detach()
best = copy.deepcopy(model)  # blamed by run and check
#: fix leaves it
