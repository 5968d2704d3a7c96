import torch

weight = torch.ones(2, 2, requires_grad=True)


def gradient_of(loss):
    if weight.grad is not None:
        weight.grad.zero_()
    loss.backward()
    return weight.grad.view(-1)  # blamed by run
    #> return weight.grad.view(-1).clone()


first, second = gradient_of(weight.sum()), gradient_of(-weight.sum())
print((first - second).norm())
