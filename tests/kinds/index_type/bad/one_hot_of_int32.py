import torch
from torch.nn import functional as F

result = F.one_hot(torch.tensor([0, 1], dtype=torch.int32))  # blamed by run
#> result = F.one_hot(torch.tensor([0, 1]))
print(result)
