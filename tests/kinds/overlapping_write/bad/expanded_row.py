import torch

state = torch.zeros(1, 3).expand(4, 3)
#> state = torch.zeros(1, 3).repeat(4, 1)
state[1] = torch.ones(3)  # blamed by run and check
