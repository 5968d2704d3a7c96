import torch
from torch import nn

model = nn.Linear(2, 1)
gradients = []
for batch in torch.randn(4, 2):
    model.zero_grad(set_to_none=False)
    model(batch).sum().backward()
    gradients.append(model.weight.grad)  # blamed by run
    #> gradients.append(model.weight.grad.clone())
print(torch.stack(gradients).var(0))
