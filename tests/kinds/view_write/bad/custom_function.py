import torch
from torch import nn


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


out = Reverse.apply(nn.Linear(2, 2)(torch.ones(2)))
out.relu_()  # blamed by run
#> out = out.relu()
#: fix leaves it
