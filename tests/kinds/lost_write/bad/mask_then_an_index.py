import torch

t = torch.ones(3, 3)
t[t[:, 0] > 0][:, 1] -= 1  # blamed by run and check
#> t[:, 1] -= 1
print(t.sum() == 9)
