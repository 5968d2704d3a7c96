import torch

t = torch.zeros(3)
t.double().add_(1)  # blamed by run and check
#> t += 1
print(t.sum() == 0)
