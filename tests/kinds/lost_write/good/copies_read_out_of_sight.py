import torch
from torch import nn


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        factor = x[[1, 0]]
        factor.fill_(2.0)
        ctx.factor = factor
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor


x = torch.ones(2, requires_grad=True)
y = Double.apply(x)
direction = torch.ones(3)[[0, 1]]
direction[0] = 0
y.backward(direction)
x.grad = x.grad[[1, 0]]
x.grad.mul_(2)
layer = nn.Linear(2, 2).double()
nn.init.zeros_(layer.bias)
pixels = torch.ones(2, dtype=torch.uint8).float()
array = pixels.numpy()
pixels.mul_(3)
print(array)
wide = torch.ones(2, 3).t().reshape(-1)
part = wide[:2]
wide.zero_()
print(part)
