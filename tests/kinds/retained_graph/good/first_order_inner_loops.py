#: exhaustive
import torch

start, outer = torch.zeros(3, requires_grad=True), 0
for task in torch.randn(10, 3):
    (gradient,) = torch.autograd.grad((start - task).square().sum(), start)
    outer = outer + (start - 0.1 * gradient - task).square().sum()
outer.backward()
