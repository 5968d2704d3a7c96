import torch
from torch.nn import functional as F

weights = torch.Tensor(3)  # blamed by run and check
results = []
results.append(F.cross_entropy(torch.randn(2, 3), torch.tensor([0, 1]), weight=weights))
