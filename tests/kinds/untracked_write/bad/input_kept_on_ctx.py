import torch


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.x * grad


weight = torch.ones(3, requires_grad=True)
hidden = weight * 2
hidden += Square.apply(hidden)  # blamed by run
#> hidden = hidden + Square.apply(hidden)
hidden.sum().backward()
