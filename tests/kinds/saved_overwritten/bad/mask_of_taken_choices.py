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


taken, total = torch.zeros(6, 4, dtype=torch.bool), 0
for step in range(3):
    scores = net(x).masked_fill(taken, -9.0)
    #> scores = net(x).masked_fill(taken.clone(), -9.0)
    total = total + scores.logsumexp(1).mean()
    taken[torch.arange(6), scores.argmax(1)] = True  # blamed by run and check
descend(total)
print(taken)
