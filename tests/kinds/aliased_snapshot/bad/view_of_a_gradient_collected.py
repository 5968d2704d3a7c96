import torch
from torch import nn

model, history = nn.Linear(2, 1), []
for _ in range(4):
    model.zero_grad(set_to_none=False)
    model(torch.randn(2)).sum().backward()
    history.append(model.weight.grad.view(-1))  # blamed by run
    #> history.append(model.weight.grad.view(-1).clone())
print(torch.stack(history))
