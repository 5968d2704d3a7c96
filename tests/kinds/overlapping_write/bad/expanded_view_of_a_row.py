import torch

state = torch.zeros(3).expand(4, 3)
#> state = torch.zeros(3).repeat(4, 1)
state[1][:2].fill_(1.0)  # blamed by run
