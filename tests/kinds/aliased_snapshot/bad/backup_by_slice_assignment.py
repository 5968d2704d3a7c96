import torch

x = torch.zeros(3, requires_grad=True)
before = x.detach()  # blamed by run and check
#> before = x.detach().clone()
with torch.no_grad():
    x += 1
    x[:] = before
