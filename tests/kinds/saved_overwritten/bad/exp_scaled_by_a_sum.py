import torch

w = torch.ones(2, requires_grad=True)
y = w.exp()
y *= 1 + 1  # blamed by run and check
#> y = y * 2
y.sum().backward()
