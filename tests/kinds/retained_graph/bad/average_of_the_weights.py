#: exhaustive
import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
average = {name: weight.detach().clone() for name, weight in model.named_parameters()}
for _ in range(10):
    loss = model(torch.randn(4, 3)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    for name, weight in model.named_parameters():
        average[name] = 0.9 * average[name] + 0.1 * weight  # blamed by run
        #> average[name] = 0.9 * average[name] + 0.1 * weight.detach()
print(average["bias"].requires_grad)
