import torch
from torch import nn

positions = torch.randint(2, (4,))
out = nn.Embedding(5, 3)(positions)
positions += 1  # blamed by run and check
#> positions = positions + 1
out.sum().backward()
#: raises: modified by an inplace operation
