import torch

t = torch.zeros(2, 3)
t.t().reshape(-1)[0] = 1  # blamed by run and check
#> t[0, 0] = 1
print(t.sum() == 0)
