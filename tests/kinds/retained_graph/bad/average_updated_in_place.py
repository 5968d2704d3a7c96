import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
averages = [weight.detach().clone() for weight in model.parameters()]
for _ in range(10):
    optimizer.zero_grad()
    model(torch.randn(4, 3)).square().mean().backward()
    optimizer.step()
    for average, weight in zip(averages, model.parameters()):
        average.mul_(0.9).add_(weight, alpha=0.1)  # blamed by run
        #> average.mul_(0.9).add_(weight.detach(), alpha=0.1)
print(averages[0].requires_grad)
