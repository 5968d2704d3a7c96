import torch

limits = torch.Tensor((4, 6))
limits.copy_(torch.ones(2))
print(limits)
