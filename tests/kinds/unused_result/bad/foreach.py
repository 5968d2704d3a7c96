import torch

averages = [torch.ones(2), torch.ones(3)]
torch._foreach_mul(averages, 0.5)  # blamed by run and check
#> torch._foreach_mul_(averages, 0.5)
print(averages[0], averages[1])
