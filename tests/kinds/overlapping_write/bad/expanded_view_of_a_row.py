import torch

state = torch.zeros(3).expand(4, 3)
state[1][:2].fill_(1.0)  # blamed
