import torch

y, _ = torch.ones(2, requires_grad=True).neg().chunk(2)
y.abs_()  # blamed by run and check
#> y = y.abs()
print(y)
