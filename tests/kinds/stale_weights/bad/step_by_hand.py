import torch

weight, x = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
first, second = (weight * x).sum(), (weight * x).square().sum()
first.backward()
with torch.no_grad():
    weight -= 0.1 * weight.grad  # blamed by run and check
second.backward()
#: raises: modified by an inplace operation
