import copy

import torch


def scale(x):
    try:
        return x.mul_(2)
    except RuntimeError:
        return x * 2


def pick(x, index):
    try:
        return x.index_select(0, index)
    except TypeError:
        return x[index]


def duplicate(x):
    try:
        return copy.deepcopy(x)
    except RuntimeError:
        return x.detach().clone()


def is_writable(x):
    try:
        x.add_(0)
    except RuntimeError:
        return False
    return True


leaf = torch.ones(2, requires_grad=True)
print(scale(leaf), pick(leaf, [0]), duplicate(leaf * 2), is_writable(leaf))
