import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]


def descend(loss):
    for each in weights:
        each.grad = None
    loss.backward()
    with torch.no_grad():
        for each in weights:
            each -= 0 if each.grad is None else 0.1 * each.grad


table = nn.Embedding(5, 4)
tokens, total = torch.zeros(3, 4, dtype=torch.long), 0
for t in range(1, 4):
    logits = net(table(tokens[:, :t]).mean(1))
    #> logits = net(table(tokens[:, :t].clone()).mean(1))
    tokens[:, t] = logits.argmax(1)  # blamed by run and check
    total = total + logits.logsumexp(1).mean()
descend(total)
print(table.weight.grad)
