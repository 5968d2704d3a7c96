import copy

from torch import nn

copy.deepcopy(nn.Sequential(nn.utils.weight_norm(nn.Linear(2, 2))))  # blamed by run
#> copy.deepcopy(nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))))
#: fix leaves it
