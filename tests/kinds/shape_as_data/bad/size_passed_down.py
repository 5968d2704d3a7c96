import torch
from torch import nn


def make(size):
    return nn.Parameter(torch.Tensor(size))  # blamed by run and check
    #> return nn.Parameter(torch.empty(size))


weight = make((3, 2))
nn.init.normal_(weight, std=0.02)
