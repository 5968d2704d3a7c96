import torch

x = torch.randn(3)
x.unsqueeze(0)  # blamed by run and check
#> x = x.unsqueeze(0)
print(x.sum(0))
