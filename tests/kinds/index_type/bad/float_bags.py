import torch
from torch import nn

result = nn.EmbeddingBag(4, 2)(torch.ones(1, 2))  # blamed by run
#> result = nn.EmbeddingBag(4, 2)(torch.tensor([[1, 1]]))
print(result)
