import torch

w = torch.ones(2, requires_grad=True)
w.sum().backward()
w -= 0.1 * w.grad  # blamed by run and check
#> with torch.no_grad():
#+     w -= 0.1 * w.grad
