import copy

import torch
from torch import nn

torch.manual_seed(0)
output = nn.Linear(2, 2)(torch.ones(2))
print(copy.deepcopy(output).tolist())  # blamed by run and check
#> print(output.tolist())
