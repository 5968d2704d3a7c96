import torch

x = torch.arange(1.0, 10.0).view(3, 3)
x.addcmul_(x.T, x.T, value=0.5)  # blamed by run and check
#> x = x + 0.5 * x.T * x.T
print(x)
