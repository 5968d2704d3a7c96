import torch
from torch import nn

result = nn.Embedding(4, 2)(torch.Tensor([1, 2]))  # blamed by run and check
#> result = nn.Embedding(4, 2)(torch.tensor([1, 2]))
print(result)
