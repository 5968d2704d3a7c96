import torch

x = torch.randn(6, 4)
print(x[torch.tensor([1.0, 0, 0, 1, 1, 0])])  # blamed by run and check
