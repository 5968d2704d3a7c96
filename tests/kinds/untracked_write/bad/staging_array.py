import numpy as np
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


stage, total = np.zeros((6, 4), "float32"), 0
for step in range(2):
    stage[:] = step + 1  # blamed by run and check
    total = total + net(torch.from_numpy(stage)).square().mean()
    #> total = total + net(torch.tensor(stage)).square().mean()
descend(total)
#: differs on a device: .to() copies
