import torch
from torch import nn
from torch.nn import functional as F


class SmoothMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.logsumexp(-1, keepdim=True)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return x.softmax(-1).mul_(grad)


class ContextBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv1d(width, width, 3, padding=1)
        self.mix = nn.Conv1d(width, width, 1)

    def forward(self, x):
        h = self.conv(x)
        summary = SmoothMax.apply(h)
        h += self.mix(x * summary)  # blamed by run and check
        #> h = h + self.mix(x * summary)
        return h.tanh()


block = ContextBlock(4)
x = torch.randn(3, 4, 10)
F.mse_loss(block(x), x).backward()
print([p.grad.norm().item() for p in block.parameters()])
