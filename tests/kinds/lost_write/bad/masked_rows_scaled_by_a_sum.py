import torch

t = torch.ones(5)
t[t > 0].mul_(1 + 1)  # blamed by run and check
#> t *= 2
print(t)
