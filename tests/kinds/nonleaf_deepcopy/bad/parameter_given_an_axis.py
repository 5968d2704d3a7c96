import copy

import torch
from torch import nn


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(2)).unsqueeze(0)
        #> self.gain = nn.Parameter(torch.ones(2).unsqueeze(0))


model = Scale()
target = copy.deepcopy(model)  # blamed by run
print(len(list(model.parameters())))
