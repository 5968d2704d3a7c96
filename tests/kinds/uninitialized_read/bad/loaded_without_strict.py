import copy

import torch
from torch import nn


class Block(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.gain = nn.Parameter(torch.empty(2))  # blamed by run

    def forward(self, x):
        return super().forward(x) * self.gain


block = copy.deepcopy(Block())
block.load_state_dict(nn.Linear(2, 2).state_dict(), strict=False)
results = []
results.append(block(torch.ones(2)))
