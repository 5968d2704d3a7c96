import torch


@torch.jit.script
def halve(x):
    return x.mul_(0.5)


halve(torch.ones(2, requires_grad=True))  # blamed by run
