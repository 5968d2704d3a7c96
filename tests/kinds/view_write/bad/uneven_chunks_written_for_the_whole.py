import torch
from torch import nn

scores = nn.Linear(2, 7)(torch.ones(2))
first, second, third = scores.chunk(3)
#> first, second, third = scores[:3], scores[3:6], scores[6:]
second.mul_(2)  # blamed by run and check
print(scores)
#: fix leaves it
