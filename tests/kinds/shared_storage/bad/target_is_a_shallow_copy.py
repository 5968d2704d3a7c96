import copy

import torch
from torch import nn


def soft_update(target, source):
    for old, new in zip(target.parameters(), source.parameters()):
        old.data.copy_(0.9 * old.data + 0.1 * new.data)


critic = nn.Linear(2, 1)
target = copy.copy(critic)  # blamed by run
#> target = copy.deepcopy(critic)
for _ in range(2):
    critic.weight.data += 1.0
    soft_update(target, critic)
print(target.weight)
