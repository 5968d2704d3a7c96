import torch

result = torch.ones(3)[{0, 1}]  # blamed by run
#> result = torch.ones(3)[[0, 1]]
print(result)
