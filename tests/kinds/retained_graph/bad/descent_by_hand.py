#: exhaustive
import torch

x = torch.zeros(3, requires_grad=True)
for _ in range(18):
    (gradient,) = torch.autograd.grad((x - 1).square().sum(), x)
    x = x - 0.1 * gradient  # hinted by run
print(x.detach())
