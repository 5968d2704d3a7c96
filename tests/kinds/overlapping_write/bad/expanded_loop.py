import torch

state = torch.zeros(3).expand(4, 3)
#> state = torch.zeros(3).repeat(4, 1)
for at, row in enumerate(state):
    row[at % 3] = 1.0  # blamed by run
