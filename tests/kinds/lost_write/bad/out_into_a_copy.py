import torch

t = torch.zeros(3)
torch.add(torch.ones(2), 1, out=t[[0, 1]])  # blamed by run and check
#> t[:2] = 2
print(t.sum() == 0)
