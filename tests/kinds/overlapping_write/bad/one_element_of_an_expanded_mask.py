import torch

mask = torch.zeros(1, 4).expand(6, 4)
#> mask = torch.zeros(6, 4)
mask[2, 1] = 1  # blamed by run and check
print(mask)
