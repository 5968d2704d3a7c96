import torch

w = torch.ones(2, requires_grad=True)
opt = torch.optim.SGD([w], lr=1)
before = w.data  # blamed by run and check
#> before = w.data.clone()
w.sum().backward()
opt.step()
moved = (w - before).norm()
print(moved == 0)
