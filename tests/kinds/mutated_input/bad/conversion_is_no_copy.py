import torch

clean = torch.rand(4)
noisy = clean.float()
#> noisy = clean.float().clone()
noisy += 0.5  # blamed by run and check
print(noisy.sum().item(), clean.sum().item())
