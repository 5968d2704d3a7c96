import torch

x = torch.arange(4)
x.to(torch.float32)  # blamed by run and check
#> x = x.to(torch.float32)
print(x // 2, x.dtype)
