import torch

x = torch.ones(2)
x.to(torch.float64)  # hinted by run  # blamed by check
#> x = x.to(torch.float64)
print(x.dtype == torch.float32)
#: fix leaves it
