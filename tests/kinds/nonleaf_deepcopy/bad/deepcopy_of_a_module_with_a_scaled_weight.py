import copy

import torch
from torch import nn

class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2)) * 0.1
        #> self.weight = nn.Parameter(torch.ones(2) * 0.1)
copy.deepcopy(Scaled())  # blamed by run and check
#: raises: deepcopy
