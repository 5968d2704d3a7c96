import torch

result = torch.ones(3).masked_fill(torch.ones(3), 0.0)  # blamed by run
#> result = torch.ones(3).masked_fill(torch.ones(3).bool(), 0.0)
print(result)
