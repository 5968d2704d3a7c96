import copy

import torch
from torch import nn

result = copy.deepcopy({"out": [nn.Linear(2, 2)(torch.randn(2))]})  # blamed by run and check
#> result = copy.deepcopy({"out": [nn.Linear(2, 2)(torch.randn(2)).detach()]})
#: raises: deepcopy
#: fix leaves it
