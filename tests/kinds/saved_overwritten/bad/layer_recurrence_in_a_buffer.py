import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]
x = torch.randn(6, 4)


def descend(loss):
    for each in weights:
        each.grad = None
    loss.backward()
    with torch.no_grad():
        for each in weights:
            each -= 0 if each.grad is None else 0.1 * each.grad


states = torch.zeros(4, 6, 4)
for t in range(3):
    states[t + 1] = torch.tanh(net(states[t]) + x)  # blamed by run  # hinted by check
    #> states[t + 1] = torch.tanh(net(states[t].clone()) + x)
descend(states.square().mean())
