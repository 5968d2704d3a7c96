#: exhaustive
import copy

import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.RNNCell(4, 4)

    def forward(self, x):
        return self.cell(x, nn.Parameter(torch.zeros(5, 4)))


model = Recurrent()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    previous = copy.deepcopy(model)
    augment = nn.Linear(4, 4)
    (model(augment(x)) - previous(x)).square().mean().backward()
    optimizer.step()
