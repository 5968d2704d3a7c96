import torch

mask = torch.ones(3, 3)
mask.tril()  # blamed
print(mask.bool())
