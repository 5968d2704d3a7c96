import torch
from torch import nn

result = nn.Embedding(3, 2)(torch.zeros(4))  # blamed by run and check
#> result = nn.Embedding(3, 2)(torch.zeros(4).long())
print(result)
#: raises: indices
