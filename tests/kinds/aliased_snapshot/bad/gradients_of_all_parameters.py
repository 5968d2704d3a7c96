import torch
from torch import nn

model, kept = nn.Linear(2, 1), []
for x in torch.randn(4, 2):
    model.zero_grad(set_to_none=False)
    model(x).sum().backward()
    kept.append([p.grad for p in model.parameters()])  # blamed by run
    #> kept.append([p.grad.clone() for p in model.parameters()])
print(torch.stack([each[0] for each in kept]))
