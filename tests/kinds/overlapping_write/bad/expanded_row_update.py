import torch

state = torch.zeros(3).expand(4, 3)
#> state = torch.zeros(3).repeat(4, 1)
for at in range(4):
    state[at] += at  # blamed by run and check
