import torch

x = torch.randn(6, 4)
x[torch.tensor([0, 0])] = torch.randn(2, 4)  # blamed by run
print(x)
