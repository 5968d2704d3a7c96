#: exhaustive
import copy

import torch
from torch import nn

model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for tasks in torch.randn(4, 2, 5, 4):
    optimizer.zero_grad()
    for x in tasks:
        gradients = torch.autograd.grad(model(x).square().mean(), list(model.parameters()), create_graph=True)
        fast = {name: p - 0.1 * g for (name, p), g in zip(model.named_parameters(), gradients)}
        torch.func.functional_call(model, fast, x).square().mean().backward()
        clone = copy.deepcopy(model)
        inner = torch.optim.SGD(clone.parameters(), lr=0.1)
        for _ in range(2):
            inner.zero_grad()
            clone(x).square().mean().backward()
            inner.step()
    optimizer.step()
