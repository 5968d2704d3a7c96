import torch
from torch import nn

first, second = nn.Linear(2, 2)(torch.ones(2, 2))
#+ first = first.clone()
first[0] = 0  # blamed by run and check
#: fix leaves it
