from torch.nn import functional as F
#+ import torch

result = F.one_hot([0, 1], 3)  # blamed by run
#> result = F.one_hot(torch.tensor([0, 1]), 3)
print(result)
