import copy

import torch
from torch import nn

cell = nn.RNNCell(2, 2)
beam = {"tokens": [1], "states": []}
beam["states"].append(cell(torch.ones(2)))
copy.deepcopy(beam)  # blamed
