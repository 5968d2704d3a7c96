import torch

states = [torch.zeros(2)] * 4  # blamed by run and check
#> states = [torch.zeros(2) for _ in range(4)]
for at in range(4):
    states[at] += at
print(torch.stack(states))
