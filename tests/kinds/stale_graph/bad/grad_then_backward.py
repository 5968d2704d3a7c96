import torch

x = torch.randn(3, requires_grad=True)
y = x.tanh().sum()
(slope,) = torch.autograd.grad(y, x)
loss = y + slope.square().sum()  # blamed
loss.backward()
