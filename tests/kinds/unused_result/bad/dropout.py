import torch
from torch.nn import functional as F

x = torch.randn(4, 3)
F.dropout(x, 0.5)  # blamed by run and check
#> x = F.dropout(x, 0.5)
print(x.sum())
