import torch
from torch.nn import functional as F

features = torch.randn(1, 1, 4)
F.avg_pool1d(features, 2)  # blamed by run and check
#> features = F.avg_pool1d(features, 2)
print(features.relu())
