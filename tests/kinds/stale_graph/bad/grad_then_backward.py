import torch

x = torch.randn(3, requires_grad=True)
y = x.tanh().sum()
(slope,) = torch.autograd.grad(y, x)
#> (slope,) = torch.autograd.grad(y, x, create_graph=True)
loss = y + slope.square().sum()  # blamed by run
loss.backward()
#: fix leaves it
