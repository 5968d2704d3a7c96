import torch

t = torch.zeros(5, 6)
t[[2, 4]].copy_(torch.ones(2, 6))  # blamed by run and check
#> t[[2, 4]] = 1
print(t.sum() == 0)
