import torch
from torch import nn

model = nn.Linear(3, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
history = []
for x in torch.randn(4, 3):
    gradients = []
    for task in range(2):
        optimizer.zero_grad()
        model(x)[task].backward()
        gradients.append(model.weight.grad)
    first, second = gradients
    first -= (first * second).sum() / second.square().sum() * second
    print((first - second).norm())
    model.weight.grad = first + second
    history.append(model.weight.grad.detach())
    optimizer.step()
print(torch.stack(history).sum())
