import torch

w = torch.zeros(2, requires_grad=True)
y = w.exp()
#> y = w.exp().clone()
y.data.mul_(3)  # blamed by run and check
y.sum().backward()
print(w.grad.tolist() == [3, 3])
