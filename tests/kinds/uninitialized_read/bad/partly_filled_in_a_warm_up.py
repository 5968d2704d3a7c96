import torch


def attend(weights):
    values = torch.empty(3)  # blamed by run
    values[:2] = 1.0
    return weights @ values


attend(torch.ones(3))
