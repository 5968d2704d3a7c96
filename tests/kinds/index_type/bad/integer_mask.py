import torch

x = torch.randn(6, 4)
print(x.masked_fill(torch.eye(6, 4).long(), 0))  # blamed by run
#> print(x * (1 - torch.eye(6, 4)))
