import torch

state = torch.zeros(1, 3).expand(4, 3)
state[1] = torch.ones(3)  # blamed
