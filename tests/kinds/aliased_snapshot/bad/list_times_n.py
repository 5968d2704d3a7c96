import torch

states = [torch.zeros(2)] * 4  # blamed
for at in range(4):
    states[at] += at
print(torch.stack(states))
