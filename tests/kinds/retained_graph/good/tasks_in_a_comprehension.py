#: exhaustive
import torch


def adapted_loss(task):
    (gradient,) = torch.autograd.grad((start - task).square().sum(), start)
    return (start - 0.1 * gradient - task).square().sum()


start = torch.zeros(3, requires_grad=True)
torch.stack([adapted_loss(task) for task in torch.randn(18, 3)]).mean().backward()
