import torch
from torch.nn import functional as F

result = F.cross_entropy(torch.randn(3, 2), torch.tensor([0.0, 1.0, 1.0]))  # blamed by run
#> result = F.cross_entropy(torch.randn(3, 2), torch.tensor([0, 1, 1]))
print(result)
