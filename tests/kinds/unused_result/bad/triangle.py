import torch

mask = torch.ones(3, 3)
mask.tril()  # blamed by run and check
#> mask = mask.tril()
print(mask.bool())
