import torch
from torch import nn


def make(size):
    return nn.Parameter(torch.Tensor(size))  # blamed


weight = make((3, 2))
nn.init.normal_(weight, std=0.02)
