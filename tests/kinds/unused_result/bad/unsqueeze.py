import torch

x = torch.randn(3)
x.unsqueeze(0)  # blamed
print(x.sum(0))
