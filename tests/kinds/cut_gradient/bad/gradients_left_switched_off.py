#: exhaustive
#: raises: does not require grad
import torch
from torch import nn


def evaluate(model):
    torch.set_grad_enabled(False)  # blamed by run
    return model(torch.ones(4))


model = nn.Linear(4, 2)
try:
    for x in torch.randn(2, 8, 4):
        model(x).square().mean().backward()
        evaluate(model)
finally:
    torch.set_grad_enabled(True)
