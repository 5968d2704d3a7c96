import torch

x = torch.randn(6, 4)
turned = x.t()
turned.flatten()[::5] = 0  # blamed by run and check
#> turned[torch.arange(0, 24, 5) // 6, torch.arange(0, 24, 5) % 6] = 0
print(x)
