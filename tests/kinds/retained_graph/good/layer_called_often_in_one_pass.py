import torch
from torch import nn

layer = nn.Linear(64, 64)


def once(x):
    return layer(x).tanh()


def thrice(x):
    return once(once(once(x)))


output = thrice(thrice(thrice(torch.ones(8, 64))))
other = thrice(thrice(thrice(torch.ones(8, 64))))
print(output.shape, other.shape)
