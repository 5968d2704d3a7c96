import torch

t = torch.ones(3)
t[torch.where(t > 0)].mul_(2)  # blamed by run and check
#> t *= 2
print(t.sum() == 3)
