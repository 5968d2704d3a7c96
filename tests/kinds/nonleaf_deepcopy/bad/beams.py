import copy

import torch
from torch import nn

cell = nn.RNNCell(2, 2)
beam = {"tokens": [1], "states": []}
beam["states"].append(cell(torch.ones(2)))
result = copy.deepcopy(beam)  # blamed by run and check
#> result = {"tokens": [1], "states": [beam["states"][0].clone()]}
