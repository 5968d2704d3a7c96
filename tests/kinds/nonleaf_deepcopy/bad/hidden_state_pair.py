import copy

import torch
from torch import nn


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(2, 2)

    def forward(self, x):
        state = self.cell(x)
        self.last_state = state
        #> self.last_state = tuple(each.detach() for each in state)
        return state[0]


torch.manual_seed(0)
model = Memory()
model(torch.ones(2)).sum().backward()
print(copy.deepcopy(model).last_state)  # blamed by run and check
