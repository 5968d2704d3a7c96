import torch
from torch import nn

x = nn.Linear(2, 4)(torch.ones(2))
with torch.no_grad():
#> with torch.enable_grad():
    part = x[:2]
part *= 2  # blamed by run and check
#: fix leaves it
