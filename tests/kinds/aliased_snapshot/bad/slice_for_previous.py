import torch

state = torch.zeros(2, 4)
previous = state[:, :2]  # blamed by run
#> previous = state[:, :2].clone()
state += 1
print(state[:, :2] - previous)
