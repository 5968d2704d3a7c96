import torch
from torch import nn


def gradients_of(model):
    return [p.grad.detach() for p in model.parameters()]  # blamed by run
    #> return [p.grad.clone() for p in model.parameters()]


model, kept = nn.Linear(2, 1), []
for x in torch.randn(4, 2):
    model.zero_grad(set_to_none=False)
    model(x).sum().backward()
    kept.append(gradients_of(model))
