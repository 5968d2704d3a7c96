import torch

t, i = torch.zeros(3), torch.randint(3, (9,))
t[i] -= 1  # blamed by run and check
#> t -= i.bincount(minlength=3)
print(t)
