import torch

t = torch.ones(5)
t[[0]].clamp_(max=0)  # blamed by run and check
#> t[0] = 0
print(t)
