import torch
from torch import nn


def remember(model, averages):
    for name, p in model.named_parameters():
        averages[name].append(p.grad)


def amplify(model, averages):
    if averages is None:
        averages = {name: p.grad for name, p in model.named_parameters()}  # blamed by run
        #> averages = {name: p.grad.clone() for name, p in model.named_parameters()}
    for name, p in model.named_parameters():
        averages[name].mul_(0.5).add_(p.grad, alpha=0.5)
        p.grad.add_(averages[name], alpha=2.0)
    return averages


model = nn.Linear(2, 1)
model(torch.ones(2)).sum().backward()
amplify(model, None)
print(model.weight.grad)
