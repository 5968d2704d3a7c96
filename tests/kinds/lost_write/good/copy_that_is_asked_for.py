import torch

weights = torch.zeros(4)
scratch = weights.to(torch.float32, copy=True)
scratch.add_(1)
print(weights)
