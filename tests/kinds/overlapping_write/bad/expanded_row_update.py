import torch

state = torch.zeros(3).expand(4, 3)
for at in range(4):
    state[at] += at  # blamed
