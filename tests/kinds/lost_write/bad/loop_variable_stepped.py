import torch
from torch import nn

model = nn.Linear(2, 1)
for _ in range(2):
    model.zero_grad()
    model(torch.ones(2)).sum().backward()
    for weight in model.parameters():
        weight = weight - 0.1 * weight.grad  # blamed by run and check
        #> weight.data -= 0.1 * weight.grad
print(model(torch.ones(2)))
