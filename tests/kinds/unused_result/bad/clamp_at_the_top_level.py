import torch

t = torch.ones(5)
t.clamp(max=0)  # blamed by run and check
#> t = torch.zeros(5)
print(t)
